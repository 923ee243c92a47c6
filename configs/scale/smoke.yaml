# @package _global_
# Seconds a run: shows that everything works, and nothing about the norms.
common:
  log_interval: 10
  fp16_no_flatten_grads: true # or --fp16 would hide which weights are vectors
model:
  diagnostics_interval: 4
dataset:
  max_tokens: 512
  num_workers: 0
  validate_interval: 1000000 # validate and save by updates, not by epochs
optimizer:
  no_decay_on_vectors: true
optimization:
  lr: [6.0e-3]
  max_update: 40
  max_epoch: 0
  update_freq: [1]
lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 8 # PN's warm-up follows this
  total_num_update: ${optimization.max_update}
checkpoint:
  save_interval: 1000000
  save_interval_updates: 20
  patience: -1
  keep_last_epochs: -1
  keep_interval_updates: 2 # so many are averaged
