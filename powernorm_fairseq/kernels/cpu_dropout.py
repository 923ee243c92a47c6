"""Dropout as one Numba loop, whose random numbers are a hash of the seed and the element's index."""

from typing import NamedTuple

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from .cpu_kernel import FLAT_DTYPES, Array, as_flat, kernel
from .simd import LANES, fma, load, load_first, splat, store_first

BLOCK = 1024  # elements

_NO_RESIDUAL = np.zeros(0, np.float32)


class Mask(NamedTuple):
    key: np.uint32
    second_key: np.uint32
    threshold: np.uint32  # 0 keeps everything
    gain: np.float32


def mask(p: float, seed: int) -> Mask:
    """For a seed below 2**64."""
    return Mask(np.uint32(seed % 2**32), np.uint32(seed >> 32), np.uint32(p * 2**32), np.float32(1 / (1 - p)))


def dropout(x: Tensor, residual: Tensor | None, p: float, seed: int, dtype: torch.dtype, overwrite: bool) -> Tensor:
    """residual + dropout(x), as a tensor of this dtype."""
    x = (x if x.dtype in FLAT_DTYPES else x.float()).contiguous()
    own = dtype if dtype in FLAT_DTYPES else torch.float32
    out = x.detach() if overwrite and x.dtype == own else torch.empty(x.shape, dtype=own)
    added = _NO_RESIDUAL if residual is None else as_flat(residual.float().contiguous())
    _dropout(as_flat(x), added, as_flat(out), *mask(p, seed))
    return out.to(dtype)


@njit(inline="always")
def _mix(bits: np.uint32, multiplier: int) -> np.uint32:
    # Numba widens every product to 64 bits; casting each one back keeps twice as many lanes to a vector.
    return np.uint32(np.uint32(bits ^ np.uint32(bits >> np.uint32(16))) * np.uint32(multiplier))


@njit(inline="always")
def gain_at(index: int, key: np.uint32, second_key: np.uint32, threshold: np.uint32, gain: np.float32) -> np.float32:
    bits = _mix(np.uint32(np.uint32(index) + key), 0x9E3779B1)
    bits = _mix(_mix(np.uint32(bits ^ second_key), 0x85EBCA6B), 0xC2B2AE35)
    return gain if bits >= threshold else np.float32(0)


@kernel
def _dropout(
    x: Array, residual: Array, out: Array, key: np.uint32, second_key: np.uint32, threshold: np.uint32, gain: np.float32
) -> None:
    for block in prange(-(-len(x) // BLOCK)):
        start, gains = block * BLOCK, np.empty(BLOCK, np.float32)
        for j in range(BLOCK):
            gains[j] = gain_at(start + j, key, second_key, threshold, gain)
        for i in range(start, min(start + BLOCK, len(x)), LANES):
            count = min(len(x) - i, LANES)
            added = load_first(residual, i, count, 0) if len(residual) else splat(0)
            store_first(out, i, count, fma(load_first(x, i, count, 0), load(gains, i - start), added))
