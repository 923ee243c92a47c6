# @package _global_
task:
  max_words: 192
model:
  encoder_embed_dim: 64
  encoder_ffn_embed_dim: 128
  encoder_layers: 2
  dropout: 0.1
dataset:
  validate_interval_updates: 125 # for the report's curves
optimization:
  lr: [5.0e-3]
  max_update: 1000
lr_scheduler:
  warmup_updates: 100 # PN's warm-up follows this
checkpoint:
  save_interval_updates: 250
