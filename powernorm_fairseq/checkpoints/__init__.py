"""Read, average and examine checkpoints."""
