# @package _global_
model:
  encoder_embed_dim: 128
  encoder_ffn_embed_dim: 512
  encoder_layers: 2
  decoder_layers: 2
  encoder_attention_heads: 4
  decoder_attention_heads: 4
  dropout: 0.0 # three epochs are too few to overfit
dataset:
  max_tokens: 2048
optimizer:
  weight_decay: 0.1
optimization:
  lr: [3.0e-3]
  max_update: 2800
  clip_norm: 1.0
lr_scheduler:
  warmup_updates: 500 # PN's warm-up follows this
