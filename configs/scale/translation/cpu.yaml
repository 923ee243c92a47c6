# @package _global_
model:
  encoder_embed_dim: 192
  encoder_ffn_embed_dim: 384
  encoder_layers: 2
  decoder_layers: 2
  encoder_attention_heads: 4
  decoder_attention_heads: 4
  dropout: 0.1
dataset:
  max_tokens: 2048
optimizer:
  weight_decay: 0.1
optimization:
  lr: [4.0e-3]
  max_update: 2000
  clip_norm: 1.0
