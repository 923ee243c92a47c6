"""A finished run's model, used on raw text."""
