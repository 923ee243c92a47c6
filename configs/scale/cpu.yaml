# @package _global_
# A real result on a CPU: a small model, and a short run whose learning rate falls to zero.
common:
  log_interval: 10
  fp16_no_flatten_grads: true # or --fp16 would hide which weights are vectors
model:
  diagnostics_interval: 25
dataset:
  num_workers: 0
  validate_interval: 1000000 # validate and save by updates, not by epochs
optimizer:
  no_decay_on_vectors: true
optimization:
  max_epoch: 0
  update_freq: [1]
lr_scheduler:
  _name: polynomial_decay
  total_num_update: ${optimization.max_update}
checkpoint:
  save_interval: 1000000
  save_interval_updates: 750
  patience: -1
  keep_last_epochs: -1
  keep_interval_updates: 1 # so many are averaged
