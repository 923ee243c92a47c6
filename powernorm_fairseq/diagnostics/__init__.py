"""The papers' measurements of why a norm works or fails: what they are, and how they are recorded."""
