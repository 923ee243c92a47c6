# @package _global_
# WikiText-2 is in neither paper. This is WikiText-103's model, with PTB's dropout and length for a corpus of its size.
defaults:
  - _self_
  - shared
  - kind: lm
  - scale: paper
  - scale/lm: ${defaults.3.scale}
  - norm: pn

task:
  tokens_per_sample: 80
dataset:
  max_tokens: 4800 # 60 × 80
  required_batch_size_multiple: 4
model:
  decoder_layers: 6
  dropout: 0.3
  adaptive_softmax_cutoff: "2000,10000"
  adaptive_softmax_factor: 1
criterion:
  _name: fused_cross_entropy
optimization:
  max_update: 20000
