"""The decoder-only model."""

from typing import Any

from fairseq.models import FairseqLanguageModel
from torch import Tensor

from .base import NormComparisonModel
from .config import LanguageModelConfig, read_stack, run_setting
from .decoder import Decoder


class LanguageModel(NormComparisonModel, FairseqLanguageModel):
    @classmethod
    def build_model(cls, cfg: LanguageModelConfig, task: Any) -> "LanguageModel":
        context = run_setting(cfg, "task.tokens_per_sample", 1024) + run_setting(cfg, "task.add_bos_token", False)
        positions = cfg.max_target_positions or context
        stack = read_stack(cfg, "decoder", norm=cfg.norm, width=512, ffn_width=2048, max_positions=positions)
        return cls(Decoder(cfg, stack, task.target_dictionary)).configure(cfg)

    def forward(self, src_tokens: Tensor, **options: Any) -> tuple[Tensor, dict[str, Any]]:
        """src_tokens: [B, T]. Returns logits [B, T, V]."""
        with self.autocast(src_tokens.device):
            return self.decoder(src_tokens, **options)
