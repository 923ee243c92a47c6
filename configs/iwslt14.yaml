# @package _global_
# IWSLT14 De-En, as in Shen et al. (2020). Every norm trains for Wang et al.'s 60 epochs: stopping each
# by its own patience would give them different numbers of updates.
defaults:
  - _self_
  - shared
  - kind: translation
  - scale: paper
  - scale/translation: ${defaults.3.scale}
  - norm: pn

model:
  encoder_embed_dim: 512
  encoder_ffn_embed_dim: 1024
  encoder_attention_heads: 4
  decoder_attention_heads: 4
optimizer:
  weight_decay: 1.0e-4
optimization:
  lr: [1.5e-3]
  max_epoch: 60
checkpoint:
  keep_last_epochs: 5 # these are averaged
generation:
  beam: 5
  lenpen: 1.0
