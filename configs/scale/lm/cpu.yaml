# @package _global_
task:
  tokens_per_sample: 64
model:
  decoder_embed_dim: 192
  decoder_ffn_embed_dim: 768
  decoder_layers: 2
  dropout: 0.1
dataset:
  max_tokens: 2048
optimizer:
  adam_betas: (0.9,0.98)
  weight_decay: 0.1
optimization:
  lr: [6.0e-3]
  max_update: 1500
lr_scheduler:
  warmup_updates: 300 # PN's warm-up follows this
