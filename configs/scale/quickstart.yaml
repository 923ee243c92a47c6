# @package _global_
# The smoke models, trained for long enough to learn the built-in data.
common:
  log_interval: 10
  fp16_no_flatten_grads: true # or --fp16 would hide which weights are vectors
model:
  diagnostics_interval: 20
dataset:
  max_tokens: 768
  num_workers: 0
  validate_interval_updates: 75 # for the report's curves
  validate_interval: 1000000 # validate and save by updates, not by epochs
optimizer:
  no_decay_on_vectors: true
optimization:
  lr: [6.0e-3]
  max_update: 600
  max_epoch: 0
  update_freq: [1]
lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 100 # PN's warm-up follows this
  total_num_update: ${optimization.max_update}
checkpoint:
  save_interval: 1000000
  save_interval_updates: 600
  patience: -1
  keep_last_epochs: -1
  keep_interval_updates: 1 # so many are averaged
