# @package _global_
# A larger model for a GPU. It is not the paper's, and has not been tuned.
model:
  encoder_embed_dim: 256
  encoder_ffn_embed_dim: 1024
  encoder_layers: 4
  dropout: 0.2
  diagnostics_interval: 100
optimization:
  lr: [1.0e-3]
  max_update: 6000
lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 600 # PN's warm-up follows this
  total_num_update: ${optimization.max_update}
checkpoint:
  keep_last_epochs: 1
