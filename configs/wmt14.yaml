# @package _global_
# WMT En-De with the big model, as in Shen et al. (2020).
defaults:
  - _self_
  - shared
  - kind: translation
  - scale: paper
  - scale/translation: ${defaults.3.scale}
  - norm: pn

model:
  encoder_embed_dim: 1024
  encoder_ffn_embed_dim: 4096
  encoder_attention_heads: 16
  decoder_attention_heads: 16
optimization:
  lr: [3.0e-3]
  max_update: 100000 # our bound; patience is meant to end a run
  update_freq: [128] # batches in an update; `powernorm run` divides them among the devices
checkpoint:
  patience: 10
  keep_last_epochs: 10 # so many are averaged
generation:
  beam: 4
  lenpen: 0.6
