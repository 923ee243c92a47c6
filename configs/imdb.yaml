# @package _global_
# IMDB sentiment, one of Wang et al.'s (2022) tasks. The recipes are ours, at every scale.
defaults:
  - _self_
  - shared
  - kind: labelling
  - scale: paper
  - scale/labelling: ${defaults.3.scale}
  - norm: pn

dataset:
  batch_size: 32
model:
  norm_loss_terms: ${dataset.batch_size}
optimization:
  sentence_avg: true
