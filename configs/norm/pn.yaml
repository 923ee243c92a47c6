# @package _global_
model:
  norm: pn
