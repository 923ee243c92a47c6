"""The passes of `passes` as Numba loops, for float32 on a CPU. Each reads its input once and makes no temporaries.

The tokens are cut into a number of blocks that depends on the input alone, and each block has its own
partial sums, so the result is the same on any number of threads.
"""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from ..kernels.cpu_kernel import FAST_MATH, Array, as_array, kernel
from .passes import Tokens

BLOCK = 128  # tokens


def moments(tokens: Tokens) -> tuple[Tensor, Tensor]:
    x, padding, factors = _arguments(tokens)
    shifted, sums = np.zeros((_blocks(x), 3, x.shape[1]), np.float32), np.zeros((3, x.shape[1]))
    _moments(x, padding, factors, tokens.eps, shifted, sums)
    return torch.from_numpy(sums), torch.from_numpy(factors)


def affine(tokens: Tokens, center: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    y = torch.empty_like(tokens.x, dtype=torch.float32)
    _affine(*_arguments(tokens), tokens.factors is None, tokens.eps, *map(as_array, (center, gain, bias, y)))
    return y.to(tokens.x.dtype)


def gradient_sums(tokens: Tokens, dy: Tensor, center: Tensor) -> Tensor:
    x, padding, factors = _arguments(tokens)
    partial = np.zeros((_blocks(x), 2, x.shape[1]), np.float32)
    _gradient_sums(x, padding, factors, as_array(dy), as_array(center), partial)
    return torch.from_numpy(partial.sum(0))


def input_gradient(tokens: Tokens, dy: Tensor, center: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    dx = torch.empty_like(tokens.x, dtype=torch.float32)
    _input_gradient(*_arguments(tokens), *map(as_array, (dy, center, a, b, c, dx)))
    return dx.to(tokens.x.dtype)


def _blocks(x: Array) -> int:
    return -(-len(x) // BLOCK)


def _arguments(tokens: Tokens) -> tuple[Array, Array, Array]:
    x = as_array(tokens.x)
    factors = np.zeros((len(x), tokens.groups), np.float32) if tokens.factors is None else as_array(tokens.factors)
    return x, np.ascontiguousarray(tokens.padding.numpy()), factors


# In the loops, i is a token and j a channel. Channel indices are unsigned: a signed index might be
# negative, and Numba's wrap-around for that keeps a loop from being vectorized.

inline = njit(fastmath=FAST_MATH, error_model="numpy", inline="always")


@inline
def _groups(factors: Array) -> int:
    return max(factors.shape[1], 1)


@inline
def _group(x: Array, factors: Array, i: int, group: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """A group's first and last-plus-one channel, and its factor in token i."""
    size = np.uint32(x.shape[1]) // np.uint32(_groups(factors))
    factor = factors[i, group] if factors.shape[1] else np.float32(1)
    return np.uint64(group * size), np.uint64((group + 1) * size), factor


@inline
def _find_factors(x: Array, factors: Array, i: int, eps: float) -> None:
    for group in range(factors.shape[1]):
        start, stop, _ = _group(x, factors, i, group)
        squares = np.float32(0)
        for j in range(start, stop):
            squares += x[i, j] * x[i, j]
        factors[i, group] = np.float32(1) / np.sqrt(squares / np.float32(stop - start) + np.float32(eps))


@kernel
def _moments(x: Array, padding: Array, factors: Array, eps: float, shifted: Array, sums: Array) -> None:
    """Each block sums in float32 around its first token, which keeps the variance under a large mean."""
    counts = np.empty(len(shifted), np.int64)
    for block in prange(len(shifted)):
        count = 0
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(x))):
            if padding[i]:
                continue
            _find_factors(x, factors, i, eps)
            for group in range(_groups(factors)):
                start, stop, factor = _group(x, factors, i, group)
                if count == 0:
                    for j in range(start, stop):
                        shifted[block, 0, j] = x[i, j] * factor
                for j in range(start, stop):
                    offset = x[i, j] * factor - shifted[block, 0, j]
                    shifted[block, 1, j] += offset
                    shifted[block, 2, j] += offset * offset
            count += 1
        counts[block] = count
    for block in range(len(shifted)):
        for j in range(x.shape[1]):
            first, offsets = np.float64(shifted[block, 0, j]), np.float64(shifted[block, 1, j])
            sums[0, j] += counts[block]
            sums[1, j] += offsets + counts[block] * first
            sums[2, j] += shifted[block, 2, j] + first * (2 * offsets + counts[block] * first)


@kernel
def _affine(
    x: Array, padding: Array, factors: Array, find: bool, eps: float, center: Array, gain: Array, bias: Array, y: Array
) -> None:
    for i in prange(len(x)):
        if padding[i]:
            y[i] = 0
            continue
        if find:
            _find_factors(x, factors, i, eps)
        for group in range(_groups(factors)):
            start, stop, factor = _group(x, factors, i, group)
            for j in range(start, stop):
                y[i, j] = (x[i, j] * factor - center[j]) * gain[j] + bias[j]


@kernel
def _gradient_sums(x: Array, padding: Array, factors: Array, dy: Array, center: Array, partial: Array) -> None:
    for block in prange(len(partial)):
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(x))):
            if padding[i]:
                continue
            for group in range(_groups(factors)):
                start, stop, factor = _group(x, factors, i, group)
                for j in range(start, stop):
                    slope, centered = dy[i, j], x[i, j] * factor - center[j]
                    partial[block, 0, j] += slope
                    partial[block, 1, j] += slope * centered


@kernel
def _input_gradient(
    x: Array, padding: Array, factors: Array, dy: Array, center: Array, a: Array, b: Array, c: Array, dx: Array
) -> None:
    for i in prange(len(x)):
        if padding[i]:
            dx[i] = 0
            continue
        for group in range(_groups(factors)):
            start, stop, factor = _group(x, factors, i, group)
            along_u = np.float32(0)
            for j in range(start, stop):
                u = x[i, j] * factor
                du = a[j] * dy[i, j] + b[j] * (u - center[j]) + c[j]
                dx[i, j] = du
                along_u += du * u
            if factors.shape[1]:
                along_x = along_u * factor / np.float32(stop - start)
                for j in range(start, stop):
                    dx[i, j] = factor * (dx[i, j] - x[i, j] * along_x)
