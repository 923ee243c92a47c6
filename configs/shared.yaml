# @package _global_
# What every recipe shares.
hydra:
  run:
    dir: . # so that relative paths mean what they seem to
  output_subdir: null
common:
  user_dir: ${hydra:runtime.cwd}/powernorm_fairseq
  log_format: json
model:
  diagnostics: true
dataset:
  max_tokens_valid: 4096
distributed_training:
  ddp_backend: legacy_ddp # the one that works with CUDA graphs, adaptive softmax, layer drop and CPUs
