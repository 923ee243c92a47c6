"""The four passes over the tokens that every batch-axis norm is made of, in plain PyTorch.

This is the definition. On a GPU `torch.compile` fuses it; `cpu_passes` has the same four as loops.
N is the number of tokens and C the width. Per-channel vectors are [C], in float32 or float64.
"""

import sys
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels.backends import cpu_loops


class Tokens(NamedTuple):
    x: Tensor  # [N, C]
    padding: Tensor  # [N], True = padding
    groups: int  # of the layer scale; 0 = none
    eps: float
    factors: Tensor | None = None  # [N, G]: what layer scale multiplies each group by, once `moments` has found it


def fastest_for(x: Tensor, training: bool = False) -> ModuleType:
    """This module, or `cpu_passes`."""
    return cpu_loops(f"{__package__}.cpu_passes", x, training) or sys.modules[__name__]


def moments(tokens: Tokens) -> tuple[Tensor, Tensor]:
    """n, Σu and Σu²: [3, C] in float64. And the factors, for the later passes."""
    u, factors = layer_scale(tokens)
    u = u.double()
    count = (~tokens.padding).sum(dtype=torch.float64).expand(u.shape[1])
    return torch.stack([count, u.sum(0), u.square().sum(0)]), factors


def affine(tokens: Tokens, center: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    """y = (u − center)·gain + bias: [N, C]."""
    u, _ = layer_scale(tokens)
    return _real(tokens, torch.addcmul(bias, u - center, gain)).to(tokens.x.dtype)


def gradient_sums(tokens: Tokens, dy: Tensor, center: Tensor) -> Tensor:
    """Σdy and Σdy·(u − center): [2, C]."""
    u, _ = layer_scale(tokens)
    dy = _real(tokens, dy)
    return torch.stack([dy.sum(0), (dy * (u - center)).sum(0)])


def input_gradient(tokens: Tokens, dy: Tensor, center: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """du = a·dy + b·(u − center) + c, taken back through the layer scale: dx, [N, C]."""
    u, factors = layer_scale(tokens)
    du = _real(tokens, a * dy + b * (u - center) + c)
    if tokens.groups:
        u, du = u.unflatten(1, (tokens.groups, -1)), du.unflatten(1, (tokens.groups, -1))  # [N, G, C/G]
        du = (factors[:, :, None] * (du - u * (du * u).mean(2, keepdim=True))).flatten(1)
    return du.to(tokens.x.dtype)


def _real(tokens: Tokens, rows: Tensor) -> Tensor:
    """`rows` in at least float32, and zero at padding. Filled, not multiplied, since padding may hold NaN."""
    return rows.to(torch.promote_types(rows.dtype, torch.float32)).masked_fill(tokens.padding[:, None], 0)


def layer_scale(tokens: Tokens) -> tuple[Tensor, Tensor]:
    """u [N, C] and the factors [N, G]."""
    x = _real(tokens, tokens.x)
    if not tokens.groups:
        return x, x.new_zeros(len(x), 0)
    grouped = x.unflatten(1, (tokens.groups, -1))  # [N, G, C/G]
    factors = (grouped.square().mean(2) + tokens.eps).rsqrt() if tokens.factors is None else tokens.factors
    return (grouped * factors[:, :, None]).flatten(1), factors
