"""What is stored about runs, and the statistics on it."""
