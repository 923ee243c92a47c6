# @package _global_
# What all language-model recipes share.
task:
  _name: language_modeling
  data: ???
model:
  _name: transformer_lm_pn
  decoder_attention_heads: 4
  share_decoder_input_output_embed: true
  norm_loss_terms: ${dataset.max_tokens}
optimizer:
  _name: fused_adam
optimization:
  clip_norm: 0.25
