"""From what a user asks for to runs, and from runs to results."""
