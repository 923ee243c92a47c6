# @package _global_
# What all translation recipes share. The norm under test is the encoder's.
task:
  _name: translation
  data: ???
model:
  _name: transformer_pn
  share_all_embeddings: true
  norm_loss_terms: ${dataset.max_tokens}
criterion:
  _name: fused_cross_entropy
  label_smoothing: 0.1
optimizer:
  _name: fused_adam
  adam_betas: (0.9,0.98)
