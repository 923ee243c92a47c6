# @package _global_
# Chosen on LN's validation scores on IWSLT14 alone; results/README.md lists the trials.
model:
  encoder_embed_dim: 128
  encoder_ffn_embed_dim: 256
  encoder_layers: 3
  decoder_layers: 2
  encoder_attention_heads: 4
  decoder_attention_heads: 4
  share_all_embeddings: false # with one matrix, so narrow a model learns much more slowly
  dropout: 0.05
dataset:
  max_tokens: 1024
  required_batch_size_multiple: 1
optimizer:
  weight_decay: 0.1
optimization:
  lr: [5.0e-3]
  max_update: 14000
  clip_norm: 1.0
lr_scheduler:
  warmup_updates: 800 # PN's warm-up follows this
checkpoint:
  save_interval_updates: 2000
