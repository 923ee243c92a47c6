# @package _global_
# Penn Treebank: a causal transformer with the sizes and schedule of the Tensorized Transformer's scripts.
defaults:
  - _self_
  - shared
  - kind: lm
  - scale: paper
  - scale/lm: ${defaults.3.scale}
  - norm: pn

task:
  tokens_per_sample: 32
dataset:
  max_tokens: 3840 # 120 × 32
model:
  decoder_layers: 3
  dropout: 0.3
criterion:
  _name: fused_cross_entropy
optimization:
  max_update: 20000
