"""The encoder-decoder model."""

from typing import Any

from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel
from torch import Tensor

from .base import NormComparisonModel
from .config import Stack, TranslationConfig, read_stack
from .decoder import Decoder, EncoderOut
from .stack import LayerStack, embedding


class Encoder(LayerStack, FairseqEncoder):
    def __init__(self, cfg: TranslationConfig, stack: Stack, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.build(cfg, stack, embedding(len(dictionary), stack.width, dictionary.pad()), dictionary.pad())

    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None, **unused: Any) -> EncoderOut:
        """src_tokens: [B, S]"""
        x = self.encode(*self.embed(src_tokens))
        return {
            "encoder_out": [x.transpose(0, 1)],  # [S, B, C], as fairseq has it
            "encoder_padding_mask": [src_tokens.eq(self.pad)],  # [B, S]
            "rows": [],  # after reordering, the sentence that each of the decoder's rows reads
        }

    def reorder_encoder_out(self, encoder_out: EncoderOut, new_order: Tensor) -> EncoderOut:
        """Search calls this at every step, so it only notes the order."""
        return {**encoder_out, "rows": [encoder_out["rows"][0][new_order] if encoder_out["rows"] else new_order]}


class TranslationModel(NormComparisonModel, FairseqEncoderDecoderModel):
    @classmethod
    def build_model(cls, cfg: TranslationConfig, task: Any) -> "TranslationModel":
        sizes = {"width": cfg.encoder_embed_dim, "ffn_width": cfg.encoder_ffn_embed_dim}
        source = read_stack(
            cfg,
            "encoder",
            norm=cfg.norm,
            max_positions=cfg.max_source_positions,
            other_layers=cfg.decoder_layers,
            **sizes,
        )
        target = read_stack(
            cfg,
            "decoder",
            norm="ln",
            max_positions=cfg.max_target_positions or 1024,
            other_layers=source.layers,
            **sizes,
        )
        if cfg.share_all_embeddings and task.source_dictionary != task.target_dictionary:
            raise ValueError("--share-all-embeddings needs one dictionary for both languages (--joined-dictionary).")
        if cfg.share_all_embeddings and source.width != target.width:
            raise ValueError(f"--share-all-embeddings needs equal widths, not {source.width} and {target.width}.")
        encoder = Encoder(cfg, source, task.source_dictionary)
        shared = encoder.embed_tokens if cfg.share_all_embeddings else None
        return cls(encoder, Decoder(cfg, target, task.target_dictionary, shared, source.width)).configure(cfg)

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, prev_output_tokens: Tensor, **options: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        """src_tokens: [B, S]. prev_output_tokens: [B, T]. Returns logits [B, T, V]."""
        with self.autocast(src_tokens.device):
            return self.decoder(prev_output_tokens, self.encoder(src_tokens), **options)
