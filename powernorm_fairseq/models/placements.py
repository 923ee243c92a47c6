"""Placements: how a sub-layer joins its block F, its norms N and the residual path. Activations are [B, T, C]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..registry import Registry
from .config import Stack
from .dropout import Dropout

PLACEMENTS = Registry("placement")
register_placement = PLACEMENTS.register


@dataclass(slots=True)
class SubLayer:
    """The parts that a placement arranges."""

    block: Callable[[Tensor], Tensor]  # F: attention, or the feed-forward block
    _norm: nn.Module
    _output_norm: Any
    _dropout: Dropout
    _padding: Tensor | None  # [B, T]

    def norm(self, x: Tensor) -> Tensor:
        # The view sums the norm's gradients before the residual's joins them, as when diagnostics watch it.
        return self._norm(x.view_as(x), self._padding)

    def output_norm(self, x: Tensor) -> Tensor:
        """The second norm, for a placement that sets `output_norm`."""
        return self._output_norm(x.view_as(x), self._padding)

    def add(self, residual: Tensor, branch: Tensor) -> Tensor:
        """residual + dropout(branch)"""
        return self._dropout(branch, residual)

    def add_block(self, residual: Tensor, x: Tensor) -> Tensor:
        """residual + dropout(F(x)). Nothing else sees F's output, so the sum can take its memory."""
        return self._dropout(self.block(x), residual, overwrite=True)


class Placement(nn.Module):
    """Each sub-layer has one of its own. `depth` is the number of its layer, from 1."""

    final_norm = True  # the stack ends in a norm
    output_norm = False  # each sub-layer has a second norm
    normalizes_sum = False  # the norm lies on the residual path; some norms then take other defaults

    def __init__(self, stack: Stack, depth: int) -> None:
        super().__init__()
        self.stack, self.depth = stack, depth

    def initialize(self, projections: list[nn.Linear]) -> None:
        """Called once, with the two feed-forward layers or an attention's value and output projections."""

    def forward(self, x: Tensor, sublayer: SubLayer) -> Tensor:
        raise NotImplementedError


@register_placement("pre")
class PreNorm(Placement):
    """x + F(N(x))"""

    in_fairseq = True  # so its checkpoints keep fairseq's keys; subclasses don't inherit this

    def forward(self, x: Tensor, sublayer: SubLayer) -> Tensor:
        return sublayer.add_block(x, sublayer.norm(x))


@register_placement("post")
class PostNorm(Placement):
    """N(x + F(x))"""

    in_fairseq, final_norm, normalizes_sum = True, False, True

    def forward(self, x: Tensor, sublayer: SubLayer) -> Tensor:
        return sublayer.norm(sublayer.add_block(x, x))


@register_placement("sandwich")
class Sandwich(Placement):
    """x + N₂(F(N₁(x))), also called Peri-LN."""

    output_norm = True

    def forward(self, x: Tensor, sublayer: SubLayer) -> Tensor:
        return sublayer.add(x, sublayer.output_norm(sublayer.block(sublayer.norm(x))))


@register_placement("deepnorm")
class DeepNorm(PostNorm):
    """N(α·x + F(x)), where F starts smaller by β. The constants are those of microsoft/torchscale."""

    def __init__(self, stack: Stack, depth: int) -> None:
        super().__init__(stack, depth)
        if not stack.other_layers:
            self.alpha, self.beta = (2 * stack.layers) ** 0.25, (8 * stack.layers) ** -0.25
        elif stack.side == "decoder":
            self.alpha, self.beta = (3 * stack.layers) ** 0.25, (12 * stack.layers) ** -0.25
        else:
            depths = (stack.layers**4 * stack.other_layers) ** (1 / 16)
            self.alpha, self.beta = 0.81 * depths, 1.15 / depths

    @torch.no_grad()
    def initialize(self, projections: list[nn.Linear]) -> None:
        for projection in projections:
            projection.weight.mul_(self.beta)
            projection.bias.mul_(self.beta)

    def forward(self, x: Tensor, sublayer: SubLayer) -> Tensor:
        return sublayer.norm(sublayer.add_block(self.alpha * x, x))
