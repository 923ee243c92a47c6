"""Running μ, σ² and ψ² at every norm, whichever of them it keeps itself, so that they see the same activations."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..norms import BatchAxisNorm, Moments
from ..norms.registry import sited_norms
from ..norms.training_pass import MOMENT_SUMS
from .measures import Running
from .probe import as_tokens, moment_sums, passed_padding

MOMENTUM = 0.05


class ShadowStatistics:
    """Each tensor is [3, the channels of all norms side by side], so that an update takes a few operations."""

    def __init__(self, model: nn.Module) -> None:
        self.sites = sited_norms(model)
        # One for all three statistics, so that none gains by a shorter memory. It is the model's own, if it has one.
        own = (getattr(norm, "momentum", None) for norm in self.sites.values() if isinstance(norm, BatchAxisNorm))
        self.momentum = next(filter(None, own), MOMENTUM)
        self.is_blank = False  # if so, the next update's statistics replace the running ones
        self.channels: dict[str, slice] = {}
        total = 0
        for name, norm in self.sites.items():
            self.channels[name] = slice(total, total + norm.site.width)
            total += norm.site.width
        # The hooks write to a fixed address, so a CUDA graph that recorded them goes on doing their work.
        self.batch = torch.zeros(3, total, dtype=torch.float64, device=next(model.parameters()).device)
        self.pending = torch.zeros_like(self.batch)
        self.running = torch.ones_like(self.batch, dtype=torch.float32)  # μ, σ² and ψ², from 0, 1 and 1
        self.running[0] = 0
        self.keeps_sums = {name: norm for name, norm in self.sites.items() if isinstance(norm, BatchAxisNorm)}
        for name in self.sites.keys() - self.keeps_sums.keys():
            self.sites[name].register_forward_pre_hook(partial(_take_sums, self.batch[:, self.channels[name]]))

    def __getitem__(self, name: str) -> Running:
        return Running(*self.running[:, self.channels[name]])

    def end_batch(self, real: bool) -> None:
        if real:
            self.pending += self.batch
        self.batch.zero_()

    def discard(self) -> None:
        self.pending.zero_()
        self.batch.zero_()

    def commit(self) -> None:
        """Before the norms commit their own sums. One that layer drop skipped, or that overflowed, stands still."""
        for name, norm in self.keeps_sums.items():
            self.pending[:, self.channels[name]] = norm.pending[MOMENT_SUMS]
        update = torch.stack(Moments.from_sums(self.pending, torch.float32)[1:])
        moved = update if self.is_blank else self.running.lerp(update, self.momentum)
        self.is_blank = False
        self.running.copy_(torch.where((self.pending[0] > 0) & moved.isfinite(), moved, self.running))
        self.pending.zero_()


def _take_sums(sums: Tensor, norm: nn.Module, arguments: tuple[Any, ...]) -> None:
    """Written, not added, so that a recomputed pass counts once."""
    if norm.training:
        with torch.no_grad():
            sums.copy_(moment_sums(as_tokens(norm, arguments[0], passed_padding("", arguments))))
