"""Runs that depend on the results of other runs: tuning, and as many seeds as a margin takes."""
