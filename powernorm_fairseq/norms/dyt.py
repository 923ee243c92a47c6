"""Dynamic Tanh (Zhu et al., 2025), which stands in for a norm without taking any statistic."""

from typing import Annotated

import torch
from torch import Tensor, nn

from .options import Option, require
from .registry import register_norm


@register_norm("dyt")
class DynamicTanh(nn.Module):
    """y = weight·tanh(α·x) + bias, with one learned α for all channels."""

    def __init__(self, width: int, alpha_init: Annotated[float, Option("where DyT's α starts")] = 0.5) -> None:
        super().__init__()
        require(alpha_init > 0, "alpha_init", alpha_init, "positive")
        self.alpha = nn.Parameter(torch.full((1,), float(alpha_init)))
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        return torch.addcmul(self.bias, torch.tanh(self.alpha * x), self.weight)
