# @package _global_
task:
  max_words: 64
model:
  encoder_embed_dim: 64
  encoder_ffn_embed_dim: 128
  encoder_layers: 2
dataset:
  max_tokens: null # batches are counted in sentences
