"""Train and score runs, on this machine or on a cluster."""
