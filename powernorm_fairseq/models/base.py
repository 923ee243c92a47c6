"""What all three kinds of model share."""

import re
from functools import cached_property
from typing import Any

import torch
from fairseq.models import BaseFairseqModel, FairseqEncoder

from .. import hardware
from .config import SharedOptions
from .sites import with_checked_norms

# In the checkpoints of fairseq 0.12.2's own models, but never trained or read.
DEAD_WEIGHTS = r"layers\.\d+\.(in_proj|out_proj|fc1|fc2)_(weight|bias)$|embed_positions\._float_tensor$"


class NormComparisonModel(BaseFairseqModel):
    """A mixin for fairseq's model classes."""

    def configure(self, cfg: SharedOptions) -> Any:
        # YAML reads a bare `off` as false.
        if cfg.autocast not in ("off", "False", "bf16"):
            raise ValueError(f"--autocast must be off or bf16, not {cfg.autocast!r}.")
        if (cfg.diagnostics_interval or 0) < 0:
            raise ValueError(f"--diagnostics-interval must be positive, not {cfg.diagnostics_interval}.")
        self.options = cfg
        self.trains_in_bf16 = cfg.autocast == "bf16"
        return self

    def prepare_for_inference_(self, cfg: Any) -> None:
        hardware.tune_process()
        super().prepare_for_inference_(cfg)

    def autocast(self, device: torch.device) -> torch.autocast:
        """`--autocast bf16` is for training: scores are always computed in the weights' own precision."""
        if self.trains_in_bf16 and self.training:
            # A cached cast would outlive the CUDA graph that made it, and each weight is used only once anyway.
            return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
        return torch.autocast(device.type, enabled=torch.is_autocast_enabled(device.type), cache_enabled=False)

    def load_state_dict(self, state_dict: Any, strict: bool = True, *arguments: Any, **options: Any) -> Any:
        state_dict = {key: value for key, value in state_dict.items() if not re.search(DEAD_WEIGHTS, key)}
        if strict:
            state_dict = with_checked_norms(self, state_dict)
            # fairseq's EMA leaves these constants out.
            state_dict = {k: v for k, v in self.state_dict().items() if k.endswith(".version")} | state_dict
        return super().load_state_dict(state_dict, strict, *arguments, **options)

    def train(self, mode: bool = True) -> Any:
        """fairseq calls this three times an update, and reading the flags is much faster than setting them."""
        return self if all(module.training == mode for module in self.modules()) else super().train(mode)

    def set_num_updates(self, num_updates: int) -> None:
        for module in self._update_listeners:
            module.set_num_updates(num_updates)

    @cached_property
    def _update_listeners(self) -> list[Any]:
        """Such as a user's norm with a schedule. fairseq would search all modules at every batch, and twice over."""
        relays = (BaseFairseqModel, FairseqEncoder)
        return [m for m in self.modules() if hasattr(m, "set_num_updates") and not isinstance(m, relays)]
