"""Dropout as one Numba loop, whose random numbers are a hash of the seed and the element's index."""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from .cpu_kernel import Array, as_array, kernel

_NO_RESIDUAL = np.zeros(0, np.float32)


def dropout(x: Tensor, residual: Tensor | None, p: float, seed: int, overwrite: bool = False) -> Tensor:
    """residual + dropout(x), for a seed below 2**64."""
    in_place = overwrite and x.dtype == torch.float32 and x.is_contiguous()
    out = x.detach() if in_place else torch.empty(x.shape, dtype=torch.float32)
    added = _NO_RESIDUAL if residual is None else as_array(residual).ravel()
    keys = np.uint32(seed % 2**32), np.uint32(seed >> 32)
    _dropout(as_array(x).ravel(), added, *keys, np.uint32(p * 2**32), np.float32(1 / (1 - p)), out.view(-1).numpy())
    return out.to((x if residual is None else residual).dtype)


@njit(inline="always")
def _mix(bits: np.uint32, multiplier: int) -> np.uint32:
    # Numba widens every product to 64 bits; casting each one back keeps eight lanes to a vector.
    return np.uint32(np.uint32(bits ^ np.uint32(bits >> np.uint32(16))) * np.uint32(multiplier))


@kernel
def _dropout(
    x: Array, residual: Array, key: np.uint32, second_key: np.uint32, threshold: np.uint32, gain: np.float32, out: Array
) -> None:
    add = len(residual) > 0
    for i in prange(len(x)):
        bits = _mix(np.uint32(np.uint32(i) + key), 0x9E3779B1)
        bits = _mix(_mix(np.uint32(bits ^ second_key), 0x85EBCA6B), 0xC2B2AE35)
        kept = x[i] * (gain if bits >= threshold else np.float32(0))
        out[i] = residual[i] + kept if add else kept
