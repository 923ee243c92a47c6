"""`powernorm bench`: each piece of work by us and by its peer, interleaved in one run."""
