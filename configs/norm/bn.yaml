# @package _global_
model:
  norm: bn
