# @package _global_
# WikiText-103: a causal transformer with the sizes and schedule of the Tensorized Transformer's scripts.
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
  dropout: 0.1
  adaptive_softmax_cutoff: "20000,40000,200000"
  adaptive_softmax_factor: 1
criterion:
  _name: fused_cross_entropy
optimization:
  max_update: 200000
