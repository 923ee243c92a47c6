# @package _global_
# The published recipe, for a GPU. What differs by corpus is in the corpus's own file.
common:
  log_interval: 100
