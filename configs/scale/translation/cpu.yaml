# @package _global_
# Chosen on LN's validation BLEU on IWSLT14 alone, as results/README.md describes.
model:
  encoder_embed_dim: 192
  encoder_ffn_embed_dim: 384
  encoder_layers: 3
  decoder_layers: 2
  encoder_attention_heads: 4
  decoder_attention_heads: 4
  dropout: 0.1
  share_all_embeddings: false # a narrow model learns faster with its own output matrix
dataset:
  max_tokens: 2048
  validate_interval_updates: 800 # for the report's curves
optimizer:
  weight_decay: 0.05
optimization:
  lr: [2.5e-3]
  max_update: 9600
  clip_norm: 1.0
lr_scheduler:
  warmup_updates: 600 # PN's warm-up follows this
checkpoint:
  save_interval_updates: 1600
