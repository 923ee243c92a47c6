# @package _global_
# CoNLL-2003 named entities, one of Wang et al.'s (2022) tasks. The recipes are ours, at every scale.
defaults:
  - _self_
  - shared
  - kind: labelling
  - scale: paper
  - scale/labelling: ${defaults.3.scale}
  - norm: pn

dataset:
  batch_size: 64
  required_batch_size_multiple: 1 # or the 25 sentences left over would make batches of 24 and 1
model:
  norm_loss_terms: 928 # 64 sentences of 14.5 words
  conv_pos: 5
  word_dropout: 0.3
