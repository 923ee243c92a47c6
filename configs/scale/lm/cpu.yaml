# @package _global_
# Chosen on LN's validation perplexity on PTB alone, as results/README.md describes.
task:
  tokens_per_sample: 128
model:
  decoder_embed_dim: 192
  decoder_ffn_embed_dim: 384
  decoder_layers: 3
  dropout: 0.1
  adaptive_softmax_cutoff: "1000,4000,16000,64000" # a full softmax would be two thirds of the work
  adaptive_softmax_factor: 1
dataset:
  max_tokens: 2048
optimizer:
  adam_betas: (0.9,0.98)
  weight_decay: 0.3
optimization:
  lr: [4.0e-3]
  max_update: 2700
lr_scheduler:
  warmup_updates: 300 # PN's warm-up follows this
checkpoint:
  save_interval_updates: 300
