"""From a request to runs. Whatever can be refused is refused here, before any training."""
