# @package _global_
model:
  norm: ln_simple
