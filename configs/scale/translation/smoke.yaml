# @package _global_
model:
  encoder_embed_dim: 64
  encoder_ffn_embed_dim: 128
  encoder_layers: 2
  decoder_layers: 2
  encoder_attention_heads: 4
  decoder_attention_heads: 4
  dropout: 0.0
generation:
  beam: 2
  max_len_b: 30
