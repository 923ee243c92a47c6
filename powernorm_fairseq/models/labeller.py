"""The encoder-only model: one label for a text, or one for each word. K features make a word, and L is 1 or T."""

from typing import Any

import torch
import torch.nn.functional as F
from fairseq.data import Dictionary
from torch import Tensor, nn

from ..kernels.linear import Linear
from .base import NormComparisonModel
from .config import LabellerConfig, Stack, read_stack
from .stack import LayerStack, embedding


class FeatureEncoder(LayerStack):
    def __init__(self, cfg: LabellerConfig, stack: Stack, features: Dictionary) -> None:
        super().__init__()
        if not 0 <= cfg.word_dropout < 1:
            raise ValueError(f"--word-dropout must be in [0, 1), not {cfg.word_dropout}.")
        if cfg.conv_pos < 0 or (cfg.conv_pos and cfg.conv_pos % 2 == 0):
            raise ValueError(f"--conv-pos must be 0 or a positive odd number, not {cfg.conv_pos}.")
        self.build(cfg, stack, embedding(len(features), stack.width, features.pad()), features.pad())
        self.unk, self.word_dropout = features.unk(), cfg.word_dropout
        # From little data, attention is slow to learn which words are next to each other.
        width, span = stack.width, cfg.conv_pos
        self.neighbours = nn.Conv1d(width, width, span, padding="same", groups=width, bias=False) if span else None

    def forward(self, features: Tensor) -> Tensor:
        """features: [B, T, K], the word itself first. Returns [B, T, C]."""
        tokens = features[:, :, 0]
        if self.training and self.word_dropout:
            dropped = (torch.rand(tokens.shape, device=tokens.device) < self.word_dropout) & tokens.ne(self.pad)
            features = torch.cat([tokens.masked_fill(dropped, self.unk)[:, :, None], features[:, :, 1:]], dim=2)
        words = self.embed_tokens(features).sum(2)  # zero at padding, so padding is no neighbour
        if self.neighbours is not None:
            words = words + self.neighbours(words.mT).mT
        return self.encode(*self.add_positions(words, tokens))


class Labeller(NormComparisonModel):
    def __init__(self, encoder: FeatureEncoder, labels: int, per_word: bool) -> None:
        super().__init__()
        self.encoder, self.per_word = encoder, per_word
        self.output_projection = Linear(encoder.stack.width, labels)

    @classmethod
    def build_model(cls, cfg: LabellerConfig, task: Any) -> "Labeller":
        sizes = {"width": cfg.encoder_embed_dim, "ffn_width": cfg.encoder_ffn_embed_dim}
        stack = read_stack(cfg, "encoder", norm=cfg.norm, max_positions=cfg.max_source_positions, **sizes)
        return cls(FeatureEncoder(cfg, stack, task.features), len(task.target_dictionary), task.per_word).configure(cfg)

    def forward(self, src_tokens: Tensor, **unused: Any) -> Tensor:
        """src_tokens: [B, T, K]. Returns logits [B, L, labels]. A text's are those of its mean word."""
        with self.autocast(src_tokens.device):
            x = self.encoder(src_tokens)
            if not self.per_word:
                real = src_tokens[:, :, :1].ne(self.encoder.pad)  # [B, T, 1]
                x = (x * (real / real.sum(1, keepdim=True))).sum(1, keepdim=True).to(x.dtype)
            return self.output_projection(x)

    def get_normalized_probs(self, logits: Tensor, log_probs: bool, sample: Any = None) -> Tensor:
        return (F.log_softmax if log_probs else F.softmax)(logits.float(), dim=-1)

    def max_positions(self) -> int:
        return self.encoder.max_positions()
