# @package _global_
model:
  norm: rms
