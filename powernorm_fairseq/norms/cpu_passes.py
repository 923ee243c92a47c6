"""The passes of `passes` as Numba loops, for float32 on a CPU. Each reads its input once and makes no temporaries.

The tokens are cut into a number of blocks that depends on the input alone, and each block has its own
partial sums, so the result is the same on any number of threads.
"""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from .cpu_kernel import FAST_MATH, Array, kernel
from .passes import Tokens

BLOCK = 128  # tokens


def moments(tokens: Tokens) -> Tensor:
    partial = np.zeros((_blocks(tokens), 3, tokens.x.shape[1]))
    _moments(*_arguments(tokens), partial)
    return torch.from_numpy(partial.sum(0))


def affine(tokens: Tokens, center: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    y = torch.empty(tokens.x.shape, dtype=torch.float32)
    _affine(*_arguments(tokens), _array(center), _array(gain), _array(bias), y.numpy())
    return y.to(tokens.x.dtype)


def gradient_sums(tokens: Tokens, dy: Tensor, center: Tensor) -> Tensor:
    partial = np.zeros((_blocks(tokens), 2, tokens.x.shape[1]), np.float32)
    _gradient_sums(*_arguments(tokens), _array(dy), _array(center), partial)
    return torch.from_numpy(partial.sum(0))


def input_gradient(tokens: Tokens, dy: Tensor, center: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    dx = torch.empty(tokens.x.shape, dtype=torch.float32)
    _input_gradient(*_arguments(tokens), *map(_array, (dy, center, a, b, c)), dx.numpy())
    return dx.to(tokens.x.dtype)


def _blocks(tokens: Tokens) -> int:
    return -(-len(tokens.x) // BLOCK)


def _array(tensor: Tensor) -> Array:
    return tensor.detach().float().contiguous().numpy()


def _arguments(tokens: Tokens) -> tuple[Array, Array, int, float]:
    return _array(tokens.x), tokens.padding.contiguous().numpy(), tokens.groups, tokens.eps


# In the loops, i is a token and j a channel. Channel indices are unsigned: a signed index might be
# negative, and Numba's wrap-around for that keeps a loop from being vectorized.


@njit(fastmath=FAST_MATH, error_model="numpy", inline="always")
def _group(x: Array, i: int, group: int, groups: int, eps: float) -> tuple[np.uint64, np.uint64, np.float32]:
    """The first and last-plus-one channel of one group of token i, and its layer-scale factor."""
    size = x.shape[1] // max(groups, 1)
    start, stop = np.uint64(group * size), np.uint64((group + 1) * size)
    if groups == 0:
        return start, stop, np.float32(1)
    squares = np.float32(0)
    for j in range(start, stop):
        squares += x[i, j] * x[i, j]
    return start, stop, np.float32(1) / np.sqrt(squares / np.float32(size) + np.float32(eps))


@kernel
def _moments(x: Array, padding: Array, groups: int, eps: float, partial: Array) -> None:
    for block in prange(len(partial)):
        count = 0
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(x))):
            if padding[i]:
                continue
            count += 1
            for group in range(max(groups, 1)):
                start, stop, factor = _group(x, i, group, groups, eps)
                for j in range(start, stop):
                    u = np.float64(x[i, j] * factor)
                    partial[block, 1, j] += u
                    partial[block, 2, j] += u * u
        partial[block, 0] = count


@kernel
def _affine(
    x: Array, padding: Array, groups: int, eps: float, center: Array, gain: Array, bias: Array, y: Array
) -> None:
    for i in prange(len(x)):
        if padding[i]:
            y[i] = 0
            continue
        for group in range(max(groups, 1)):
            start, stop, factor = _group(x, i, group, groups, eps)
            for j in range(start, stop):
                y[i, j] = (x[i, j] * factor - center[j]) * gain[j] + bias[j]


@kernel
def _gradient_sums(x: Array, padding: Array, groups: int, eps: float, dy: Array, center: Array, partial: Array) -> None:
    for block in prange(len(partial)):
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(x))):
            if padding[i]:
                continue
            for group in range(max(groups, 1)):
                start, stop, factor = _group(x, i, group, groups, eps)
                for j in range(start, stop):
                    partial[block, 0, j] += dy[i, j]
                    partial[block, 1, j] += dy[i, j] * (x[i, j] * factor - center[j])


@kernel
def _input_gradient(
    x: Array, padding: Array, groups: int, eps: float, dy: Array, center: Array, a: Array, b: Array, c: Array, dx: Array
) -> None:
    for i in prange(len(x)):
        if padding[i]:
            dx[i] = 0
            continue
        for group in range(max(groups, 1)):
            start, stop, factor = _group(x, i, group, groups, eps)
            along_u = np.float32(0)
            for j in range(start, stop):
                u = x[i, j] * factor
                du = a[j] * dy[i, j] + b[j] * (u - center[j]) + c[j]
                dx[i, j] = du
                along_u += du * u
            if groups:
                along_x = along_u * factor / np.float32(stop - start)
                for j in range(start, stop):
                    dx[i, j] = factor * (dx[i, j] - x[i, j] * along_x)
