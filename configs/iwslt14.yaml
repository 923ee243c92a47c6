# @package _global_
# IWSLT14 De-En, as in Shen et al. (2020).
defaults:
  - _self_
  - shared
  - kind: translation
  - placement: null # `post` also takes Wang et al.'s learning rate
  - scale: paper
  - scale/translation: ${defaults.4.scale}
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
  max_epoch: 150 # our bound; patience is meant to end a run
checkpoint:
  patience: 5
  keep_last_epochs: 5 # so many are averaged
generation:
  beam: 5
  lenpen: 1.0
