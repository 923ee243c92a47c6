"""The two controls for PowerNorm's claim: no norm at all, and its layer scale without any batch statistic."""

import torch
from torch import Tensor, nn

from .batch_axis import BatchAxisNorm
from .options import Eps, GroupsByHead
from .registry import register_norm
from .statistics import Backward, Moments, Update


@register_norm("none")
class NoNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, x: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        return x


@register_norm("layer_scale")
class LayerScale(BatchAxisNorm):
    """z = u. It runs PowerNorm's own passes, so that the two differ in the statistic alone."""

    def __init__(self, width: int, *, groups: GroupsByHead = 1, eps: Eps = 1e-5) -> None:
        super().__init__(width, groups=groups, eps=eps)

    def running_moments(self) -> tuple[Tensor, Tensor]:
        return self.updates.new_zeros(self.width), self.updates.new_ones(self.width)

    def batch_moments(self, batch: Moments) -> tuple[Tensor, Tensor]:
        return self.running_moments()

    def center_and_scale(self, center: Tensor, mean_square: Tensor) -> tuple[Tensor, Tensor]:
        return center, mean_square  # 0 and 1, without eps

    def gradient(self, batch: Moments, backward: Backward) -> tuple[Tensor, Tensor, Tensor]:
        zero = torch.zeros_like(backward.scale)
        return backward.scale, zero, zero

    def next_state(self, update: Update) -> dict[str, Tensor]:
        return {}

    def state_from(self, moments: Moments) -> dict[str, Tensor]:
        return {}
