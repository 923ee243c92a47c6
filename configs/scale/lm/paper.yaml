# @package _global_
model:
  decoder_embed_dim: 256
  decoder_ffn_embed_dim: 2100
optimization:
  lr: [2.5e-4]
lr_scheduler:
  _name: cosine
  warmup_updates: 1000 # ours, as the scripts have none; PN's warm-up follows this
  warmup_init_lr: 1.0e-7
checkpoint:
  keep_last_epochs: 1
