"""What a rule is told. Each field is a per-channel vector [C]; means run over real tokens only."""

from typing import NamedTuple

import torch
from torch import Tensor


class Moments(NamedTuple):
    """Statistics of u, the input after layer scale."""

    tokens: Tensor  # how many there are, but at least 1, so it is safe to divide by
    mean: Tensor  # μ_B
    variance: Tensor  # σ_B², biased
    power: Tensor  # q = mean(u²)

    @staticmethod
    def from_sums(sums: Tensor, dtype: torch.dtype) -> "Moments":
        """sums: [3, C], holding n, Σu and Σu² in float64. In float32 a large mean would swallow the variance."""
        tokens = sums[0].clamp(min=1)
        _, mean, power = (sums / tokens).unbind()
        variance = torch.addcmul(power, mean, mean, value=-1).relu_()
        return Moments(*torch.stack([tokens, mean, variance, power]).to(dtype).unbind())


class Backward(NamedTuple):
    """One backward pass. g = weight·dy, with any loss scale taken out."""

    scale: Tensor  # as in the forward pass's z = (u − center)·scale
    mean_g: Tensor
    mean_gz: Tensor


class Update(NamedTuple):
    """All tokens of one optimizer update, pooled over its batches and processes."""

    number: Tensor  # t = 1, 2, …, a scalar
    moments: Moments
    mean_gz: Tensor
    mean_zz: Tensor
