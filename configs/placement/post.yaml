# @package _global_
# Post-norm on IWSLT14, as in Wang et al. (2022). The smaller scales keep their own learning rates.
model:
  placement: post
optimization:
  lr: [5.0e-4]
