# @package _global_
model:
  norm: rbn
