"""The passes of `passes` as Numba loops, for float32 on a CPU. Each reads its input once and makes no temporaries.

The tokens are cut into a number of blocks that depends on the input alone, and each block has its own
partial sums, so the result is the same on any number of threads.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from ..kernels.cpu_kernel import Array, as_array, empty_float32, helper, kernel
from ..kernels.simd import LANES, fma, load_first, prefetch, splat, store_first, total
from .passes import Tokens

BLOCK = 128  # tokens
AHEAD = 1024  # elements that are fetched early, so that memory is not idle while a group's sum is waited for


def moments(tokens: Tokens) -> tuple[Tensor, Tensor]:
    x, padding, factors = _arguments(tokens)
    sums = np.zeros((3, x.shape[1]))
    _moments(x, padding, factors, tokens.eps, sums)
    return torch.from_numpy(sums), torch.from_numpy(factors)


def affine(tokens: Tokens, center: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    y = empty_float32(tokens.x)
    _affine(*_arguments(tokens), tokens.factors is None, tokens.eps, *map(as_array, (center, gain, bias, y)))
    return y.to(tokens.x.dtype)


def gradient_sums(tokens: Tokens, dy: Tensor, center: Tensor) -> Tensor:
    sums = np.zeros((2, len(center)), np.float32)
    _gradient_sums(*_arguments(tokens), as_array(dy), as_array(center), sums)
    return torch.from_numpy(sums)


def input_gradient(tokens: Tokens, dy: Tensor, center: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    dx = empty_float32(tokens.x)
    _input_gradient(*_arguments(tokens), *map(as_array, (dy, center, a, b, c, dx)))
    return dx.to(tokens.x.dtype)


def _arguments(tokens: Tokens) -> tuple[Array, Array, Array]:
    x = as_array(tokens.x)
    factors = np.zeros((len(x), tokens.groups), np.float32) if tokens.factors is None else as_array(tokens.factors)
    return x, np.ascontiguousarray(tokens.padding.numpy()), factors


# In the loops, i is a token and j a channel. Vectors are read from an array's memory as if it were flat.


@helper
def _groups(x: Array, factors: Array) -> tuple[int, int]:
    """Their number and size. Without layer scale, all channels are one group."""
    count = max(factors.shape[1], 1)
    return count, x.shape[1] // count


@helper
def _factor(factors: Array, i: int, group: int) -> Any:
    return splat(factors[i, group] if factors.shape[1] else np.float32(1))


@helper
def _read(array: Array, at: int, count: int) -> Any:
    return load_first(array, at, count, 0)


@helper
def _add(array: Array, at: int, count: int, values: Any) -> None:
    store_first(array, at, count, _read(array, at, count) + values)


@helper
def _clear(array: Array, start: int, count: int) -> None:
    for j in range(0, count, LANES):
        store_first(array, start + j, count - j, splat(0))


@helper
def _find_factors(x: Array, factors: Array, i: int, size: int, eps: float) -> None:
    for group in range(factors.shape[1]):
        start, squares = i * x.shape[1] + group * size, splat(0)
        for j in range(0, size, LANES):
            values = _read(x, start + j, size - j)
            prefetch(x, start + j + AHEAD)
            squares = fma(values, values, squares)
        factors[i, group] = np.float32(1) / np.sqrt(total(squares) / np.float32(size) + np.float32(eps))


@kernel
def _moments(x: Array, padding: Array, factors: Array, eps: float, sums: Array) -> None:
    """Each block sums in float32 around its first token, which keeps the variance under a large mean."""
    width, (groups, size), blocks = x.shape[1], _groups(x, factors), -(-len(x) // BLOCK)
    counts, shifted = np.empty(blocks, np.int64), np.empty((blocks, 3, width), np.float32)
    for block in prange(blocks):
        count, own = 0, shifted[block]
        own.fill(0)
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(x))):
            if padding[i]:
                continue
            _find_factors(x, factors, i, size, eps)
            for group in range(groups):
                factor, stop = _factor(factors, i, group), (group + 1) * size
                for j in range(group * size, stop, LANES):
                    u = _read(x, i * width + j, stop - j) * factor
                    if count == 0:
                        store_first(own, j, stop - j, u)
                    offset = u - _read(own, j, stop - j)
                    _add(own, width + j, stop - j, offset)
                    _add(own, 2 * width + j, stop - j, offset * offset)
            count += 1
        counts[block] = count
    for block in range(blocks):
        for j in range(width):
            first, offsets = np.float64(shifted[block, 0, j]), np.float64(shifted[block, 1, j])
            sums[0, j] += counts[block]
            sums[1, j] += offsets + counts[block] * first
            sums[2, j] += shifted[block, 2, j] + first * (2 * offsets + counts[block] * first)


@kernel
def _affine(
    x: Array, padding: Array, factors: Array, find: bool, eps: float, center: Array, gain: Array, bias: Array, y: Array
) -> None:
    width, (groups, size) = x.shape[1], _groups(x, factors)
    for i in prange(len(x)):
        if padding[i]:
            _clear(y, np.int64(i) * width, width)
            continue
        if find:
            _find_factors(x, factors, i, size, eps)
        for group in range(groups):
            factor, stop = _factor(factors, i, group), (group + 1) * size
            for j in range(group * size, stop, LANES):
                at, n = np.int64(i) * width + j, stop - j
                centered = _read(x, at, n) * factor - _read(center, j, n)
                store_first(y, at, n, fma(centered, _read(gain, j, n), _read(bias, j, n)))


@kernel
def _gradient_sums(x: Array, padding: Array, factors: Array, dy: Array, center: Array, sums: Array) -> None:
    width, (groups, size), blocks = x.shape[1], _groups(x, factors), -(-len(x) // BLOCK)
    partial = np.empty((blocks, 2, width), np.float32)
    for block in prange(blocks):
        own = partial[block]
        own.fill(0)
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(x))):
            for group in range(0 if padding[i] else groups):
                factor, stop = _factor(factors, i, group), (group + 1) * size
                for j in range(group * size, stop, LANES):
                    at, n = i * width + j, stop - j
                    slope = _read(dy, at, n)
                    _add(own, j, n, slope)
                    _add(own, width + j, n, slope * (_read(x, at, n) * factor - _read(center, j, n)))
    for block in range(blocks):
        for j in range(0, 2 * width, LANES):
            _add(sums, j, 2 * width - j, _read(partial, block * 2 * width + j, 2 * width - j))


@kernel
def _input_gradient(
    x: Array, padding: Array, factors: Array, dy: Array, center: Array, a: Array, b: Array, c: Array, dx: Array
) -> None:
    width, (groups, size) = x.shape[1], _groups(x, factors)
    for i in prange(len(x)):
        start = np.int64(i) * width
        if padding[i]:
            _clear(dx, start, width)
            continue
        for group in range(groups):
            factor, stop, along_u = _factor(factors, i, group), (group + 1) * size, splat(0)
            whole = stop - size % LANES
            for j in range(group * size, whole, LANES):  # apart from the rest, so that no access needs a test
                along_u = along_u + _write_du(x, dy, center, a, b, c, dx, start, j, LANES, factor)
            if whole < stop:
                along_u = along_u + _write_du(x, dy, center, a, b, c, dx, start, whole, stop - whole, factor)
            if factors.shape[1]:
                along_x = splat(total(along_u) / np.float32(size)) * factor
                for at in range(start + group * size, start + stop, LANES):
                    n = start + stop - at
                    store_first(dx, at, n, factor * (_read(dx, at, n) - _read(x, at, n) * along_x))


@helper
def _write_du(
    x: Array, dy: Array, center: Array, a: Array, b: Array, c: Array, dx: Array, start: int, j: int, n: int, factor: Any
) -> Any:
    """For n channels from j on. Returns du·u."""
    u = _read(x, start + j, n) * factor
    du = fma(_read(a, j, n), _read(dy, start + j, n), fma(_read(b, j, n), u - _read(center, j, n), _read(c, j, n)))
    store_first(dx, start + j, n, du)
    for array in (x, dy, dx):
        prefetch(array, start + j + AHEAD)
    return du * u
