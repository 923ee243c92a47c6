# @package _global_
task:
  tokens_per_sample: 32
model:
  decoder_embed_dim: 64
  decoder_ffn_embed_dim: 128
  decoder_layers: 2
  dropout: 0.1
