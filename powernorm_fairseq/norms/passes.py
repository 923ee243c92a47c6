"""The four passes over the tokens that every batch-axis norm is made of, in plain PyTorch.

This is the definition. On a GPU `torch.compile` fuses it; `cpu_passes` has the same four as loops.
N is the number of tokens and C the width. Per-channel vectors are [C], in float32 or float64.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Tokens(NamedTuple):
    x: Tensor  # [N, C]
    padding: Tensor  # [N], True = padding
    groups: int  # of the layer scale; 0 = none
    eps: float


def moments(tokens: Tokens) -> Tensor:
    """n, Σu and Σu²: [3, C], float64."""
    u = _layer_scale(tokens)[0].double()
    count = (~tokens.padding).sum(dtype=torch.float64).expand(u.shape[1])
    return torch.stack([count, u.sum(0), u.square().sum(0)])


def affine(tokens: Tokens, center: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    """y = (u − center)·gain + bias: [N, C]."""
    u, _ = _layer_scale(tokens)
    return _real(tokens, torch.addcmul(bias, u - center, gain)).to(tokens.x.dtype)


def gradient_sums(tokens: Tokens, dy: Tensor, center: Tensor) -> Tensor:
    """Σdy and Σdy·(u − center): [2, C]."""
    u, _ = _layer_scale(tokens)
    dy = _real(tokens, dy)
    return torch.stack([dy.sum(0), (dy * (u - center)).sum(0)])


def input_gradient(tokens: Tokens, dy: Tensor, center: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """du = a·dy + b·(u − center) + c, taken back through the layer scale: dx, [N, C]."""
    u, factor = _layer_scale(tokens)
    du = _real(tokens, a * dy + b * (u - center) + c)
    if factor is not None:
        u, du = u.unflatten(1, (tokens.groups, -1)), du.unflatten(1, (tokens.groups, -1))  # [N, G, C/G]
        du = (factor * (du - u * (du * u).mean(2, keepdim=True))).flatten(1)
    return du.to(tokens.x.dtype)


def _real(tokens: Tokens, rows: Tensor) -> Tensor:
    """`rows` in at least float32, and zero at padding. Filled, not multiplied, since padding may hold NaN."""
    return rows.to(torch.promote_types(rows.dtype, torch.float32)).masked_fill(tokens.padding[:, None], 0)


def _layer_scale(tokens: Tokens) -> tuple[Tensor, Tensor | None]:
    """u [N, C], and the factor [N, G, 1] that each group of x was multiplied by."""
    x = _real(tokens, tokens.x)
    if not tokens.groups:
        return x, None
    grouped = x.unflatten(1, (tokens.groups, -1))
    factor = (grouped.square().mean(2, keepdim=True) + tokens.eps).rsqrt()
    return (grouped * factor).flatten(1), factor
