# @package _global_
model:
  dropout: 0.3
  attention_dropout: 0.1
  activation_dropout: 0.1
dataset:
  max_tokens: 4096
lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 8000 # PN's warm-up follows this
  warmup_init_lr: 1.0e-7
