# @package _global_
# What the classification and tagging recipes share. No pretrained vectors: every weight starts from nothing.
common:
  fp16_no_flatten_grads: true # or --fp16 would hide which weights are vectors
task:
  _name: labelling
  data: ???
model:
  _name: transformer_encoder_pn
  encoder_attention_heads: 4
criterion:
  _name: label_smoothed_cross_entropy
  report_accuracy: true
optimizer:
  _name: fused_adam
  adam_betas: (0.9,0.98)
  weight_decay: 0.1
  no_decay_on_vectors: true
optimization:
  clip_norm: 1.0
checkpoint:
  # A labeller grows overconfident, so its validation loss rises long before its labels stop improving.
  best_checkpoint_metric: accuracy
  maximize_best_checkpoint_metric: true
