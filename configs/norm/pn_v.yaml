# @package _global_
model:
  norm: pn_v
