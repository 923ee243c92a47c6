"""Attention on sentences that lie end to end, without padding, as Numba loops. They compute in float32.

C is the width and D a head's. `queries` is [N, C or more] and begins with q. `memory` is [M, 2C or more] and ends
with k and v. In self-attention the two are one tensor. A sentence's rows run from one of its `starts` to the next.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from .cpu_dropout import Mask, gain_at
from .cpu_kernel import CACHE_LINE, Array, as_flat, helper, kernel
from .cpu_softmax import exponentiate
from .simd import LANES, fma, load, load_first, prefetch, splat, store, store_first, total, transpose

TILE = 8  # rows of a product that are held in registers
BLOCK = 32  # queries at a time
FEW_SENTENCES = 16  # with fewer, threads share out the heads too


class Plan(NamedTuple):
    starts: Array  # of the queries: [B + 1]
    key_starts: Array
    width: int
    heads: int
    causal: bool
    mask: Mask  # of the dropout on the weights


def attend(queries: Tensor, memory: Tensor | None, plan: Plan) -> Tensor:
    """[N, C]. Rows past the last sentence are zero. `memory` is None in self-attention."""
    return _Attention.apply(queries, memory, plan)


def attend_rows(queries: Tensor, memory: Tensor, visible: Tensor, width: int, heads: int) -> Tensor:
    """One step of search, in float32. visible: [N, S], the rows of `memory` that each query sees, or −1."""
    out = queries.new_empty(len(queries), width)
    _attend_rows(*_flat(queries), *_flat(memory), visible.numpy(), width, heads, as_flat(out))
    return out


def _flat(rows: Tensor) -> tuple[Array, int]:
    return as_flat(rows), rows.shape[1]


def _empty_like(rows: Tensor, columns: int, starts: Array) -> Tensor:
    out = rows.new_empty(len(rows), columns)
    out[starts[-1] :] = 0
    return out


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, memory: Tensor | None, plan: Plan) -> Tensor:  # type: ignore[override]
        ctx.save_for_backward(queries, memory)
        ctx.plan, out = plan, _empty_like(queries, plan.width, plan.starts)
        _forward(*_flat(queries), *_flat(queries if memory is None else memory), as_flat(out), *plan[:-1], *plan.mask)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (queries, memory), plan = ctx.saved_tensors, ctx.plan
        dqueries = _empty_like(queries, queries.shape[1], plan.starts)
        dmemory = None if memory is None else _empty_like(memory, memory.shape[1], plan.key_starts)
        gradients = map(as_flat, (dout.contiguous(), dqueries, dqueries if dmemory is None else dmemory))
        _backward(*_flat(queries), *_flat(queries if memory is None else memory), *gradients, *plan[:-1], *plan.mask)
        return dqueries, dmemory, None


# Scratch matrices are flat. Their rows are padded to whole vectors, and their number of rows to whole tiles.


@helper
def _padded(size: int, multiple: int) -> int:
    return size + -size % multiple


@helper
def _sizes(width: int, heads: int, starts: Array) -> tuple[int, int, int]:
    """A head's width, the same padded, and the number of tasks for each sentence."""
    return width // heads, _padded(width // heads, LANES), heads if len(starts) <= FEW_SENTENCES else 1


@helper
def _share(task: int, parts: int, starts: Array, key_starts: Array) -> tuple[Any, ...]:
    """A task's sentence and first head, and that sentence's numbers of queries, of keys and of padded keys."""
    sentence, part = divmod(np.int64(task), parts)
    keys = key_starts[sentence + 1] - key_starts[sentence]
    return sentence, part, starts[sentence + 1] - starts[sentence], keys, _padded(keys, LANES)


@helper
def _fetch(rows: Array, stride: int, starts: Array, sentence: int) -> None:
    """A head reads a piece of each row, which the processor does not foresee."""
    for at in range(starts[sentence] * stride, starts[sentence + 1] * stride, CACHE_LINE // rows.itemsize):
        prefetch(rows, at)


@helper
def _copy(
    source: Array, start: int, stride: int, out: Array, at: int, out_stride: int, rows: int, columns: int, gain: float
) -> None:
    for i in range(rows):
        for j in range(0, columns, LANES):
            values = load_first(source, start + i * stride + j, columns - j, 0)
            store_first(out, at + i * out_stride + j, columns - j, values * splat(gain))


@helper
def _transpose(source: Array, stride: int, out: Array, out_stride: int, rows: int, columns: int) -> None:
    for i in range(0, rows, LANES):
        for j in range(0, columns, LANES):
            transpose(source, i * stride + j, stride, out, j * out_stride + i, out_stride)


@helper
def _product(
    a: Array, down: int, across: int, b: Array, stride: int, out: Array, m: int, n: int, k: int, add: bool
) -> None:
    """out [m, n] = a [m, k] · b [k, n], or with `add` is increased by that. b and out have the same stride."""
    for i in range(0, m, TILE):
        for j in range(0, n, LANES):
            c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = splat(0)
            for p in range(k):
                row, at, step = load(b, p * stride + j), np.uint64(i * down + p * across), np.uint64(down)
                c0 = fma(splat(a[at]), row, c0)
                c1 = fma(splat(a[at + step]), row, c1)
                c2 = fma(splat(a[at + np.uint64(2) * step]), row, c2)
                c3 = fma(splat(a[at + np.uint64(3) * step]), row, c3)
                c4 = fma(splat(a[at + np.uint64(4) * step]), row, c4)
                c5 = fma(splat(a[at + np.uint64(5) * step]), row, c5)
                c6 = fma(splat(a[at + np.uint64(6) * step]), row, c6)
                c7 = fma(splat(a[at + np.uint64(7) * step]), row, c7)
            place = i * stride + j
            for sums in (c0, c1, c2, c3, c4, c5, c6, c7):
                store(out, place, sums + load(out, place) if add else sums)
                place += stride


@helper
def _softmax(scores: Array, stride: int, rows: int, keys: int, first_limit: int) -> None:
    """In place. The first row sees `first_limit` keys and each further row one more, up to `keys`."""
    for i in range(rows):
        at, seen = i * stride, min(first_limit + i, keys)
        gain = splat(1 / exponentiate(scores, at, seen, scores, at)[1])
        for j in range(0, keys, LANES):
            store(scores, at + j, load(scores, at + j) * gain if j < seen else splat(0))


@helper
def _drop(weights: Array, stride: int, rows: int, keys: int, first: int, heads: int, mask: Mask) -> None:
    """`first` numbers the first row's query and head in the batch."""
    for i in range(rows if mask[2] else 0):
        number = (first + i * heads) * 4099  # a prime, so that rows share no run of random numbers with a fixed lag
        for j in range(keys):
            weights[np.uint64(i * stride + j)] *= gain_at(number + j, mask[0], mask[1], mask[2], mask[3])


@kernel
def _forward(
    queries: Array, q_stride: int, memory: Array, m_stride: int, out: Array,
    starts: Array, key_starts: Array, width: int, heads: int, causal: bool,
    key: np.uint32, second_key: np.uint32, threshold: np.uint32, gain: np.float32,
) -> None:  # fmt: skip
    size, d, parts = _sizes(width, heads, starts)
    for task in prange((len(starts) - 1) * parts):
        sentence, part, length, all_keys, s = _share(task, parts, starts, key_starts)
        mask = key, second_key, threshold, gain
        _fetch(queries, q_stride, starts, sentence)
        _fetch(memory, m_stride, key_starts, sentence)
        v, k_t = np.zeros(s * d, np.float32), np.zeros(d * s, np.float32)
        q, weights = np.zeros(BLOCK * d, np.float32), np.zeros(BLOCK * s, np.float32)
        for head in range(part, heads, parts):
            at = (key_starts[sentence] + 1) * m_stride - 2 * width + head * size
            _copy(memory, at, m_stride, v, 0, d, all_keys, size, 1.0)
            _transpose(v, d, k_t, s, all_keys, size)
            _copy(memory, at + width, m_stride, v, 0, d, all_keys, size, 1.0)
            for block in range(0, length, BLOCK):
                row, rows = starts[sentence] + block, min(BLOCK, length - block)
                keys = block + rows if causal else all_keys
                _copy(queries, row * q_stride + head * size, q_stride, q, 0, d, rows, size, size**-0.5)
                _product(q, d, 1, k_t, s, weights, rows, keys, size, False)
                _softmax(weights, s, rows, keys, block + 1 if causal else keys)
                _drop(weights, s, rows, keys, row * heads + head, heads, mask)
                _product(weights, s, 1, v, d, q, rows, size, keys, False)
                _copy(q, 0, d, out, row * width + head * size, width, rows, size, 1.0)


@kernel
def _backward(
    queries: Array, q_stride: int, memory: Array, m_stride: int, dout: Array, dqueries: Array, dmemory: Array,
    starts: Array, key_starts: Array, width: int, heads: int, causal: bool,
    key: np.uint32, second_key: np.uint32, threshold: np.uint32, gain: np.float32,
) -> None:  # fmt: skip
    """The weights are computed again, so that forward keeps nothing of size N × M."""
    size, d, parts = _sizes(width, heads, starts)
    for task in prange((len(starts) - 1) * parts):
        sentence, part, length, all_keys, s = _share(task, parts, starts, key_starts)
        mask = key, second_key, threshold, gain
        for rows_of_queries in (queries, dqueries):
            _fetch(rows_of_queries, q_stride, starts, sentence)
        for rows_of_keys in (memory, dmemory):
            _fetch(rows_of_keys, m_stride, key_starts, sentence)
        _fetch(dout, width, starts, sentence)
        k, k_t, v_t = np.zeros(s * d, np.float32), np.zeros(d * s, np.float32), np.zeros(d * s, np.float32)
        dk, dv = np.zeros(s * d, np.float32), np.zeros(s * d, np.float32)
        q, do = np.zeros(BLOCK * d, np.float32), np.zeros(BLOCK * d, np.float32)
        weights, dscores = np.zeros(BLOCK * s, np.float32), np.zeros(BLOCK * s, np.float32)
        for head in range(part, heads, parts):
            at = (key_starts[sentence] + 1) * m_stride - 2 * width + head * size
            _copy(memory, at + width, m_stride, k, 0, d, all_keys, size, 1.0)
            _transpose(k, d, v_t, s, all_keys, size)
            _copy(memory, at, m_stride, k, 0, d, all_keys, size, 1.0)
            _transpose(k, d, k_t, s, all_keys, size)
            for j in range(0, s * d, LANES):
                store(dk, j, splat(0))
                store(dv, j, splat(0))
            for block in range(0, length, BLOCK):
                row, rows = starts[sentence] + block, min(BLOCK, length - block)
                keys = block + rows if causal else all_keys
                _copy(queries, row * q_stride + head * size, q_stride, q, 0, d, rows, size, size**-0.5)
                _copy(dout, row * width + head * size, width, do, 0, d, rows, size, 1.0)
                _product(q, d, 1, k_t, s, weights, rows, keys, size, False)
                _softmax(weights, s, rows, keys, block + 1 if causal else keys)
                _product(do, d, 1, v_t, s, dscores, rows, keys, size, False)
                _drop(dscores, s, rows, keys, row * heads + head, heads, mask)
                for i in range(rows):
                    along = splat(0)
                    for j in range(i * s, i * s + keys, LANES):
                        along = fma(load(weights, j), load(dscores, j), along)
                    along = splat(total(along))
                    for j in range(i * s, i * s + keys, LANES):
                        store(dscores, j, load(weights, j) * (load(dscores, j) - along))
                _drop(weights, s, rows, keys, row * heads + head, heads, mask)
                _product(weights, 1, s, do, d, dv, keys, size, rows, True)
                _product(dscores, 1, s, q, d, dk, keys, size, rows, True)
                _product(dscores, s, 1, k, d, q, rows, size, keys, False)
                _copy(q, 0, d, dqueries, row * q_stride + head * size, q_stride, rows, size, size**-0.5)
            _copy(dk, 0, d, dmemory, at, m_stride, all_keys, size, 1.0)
            _copy(dv, 0, d, dmemory, at + width, m_stride, all_keys, size, 1.0)


@kernel
def _attend_rows(
    queries: Array, q_stride: int, memory: Array, m_stride: int, visible: Array, width: int, heads: int, out: Array
) -> None:
    size, s = width // heads, _padded(visible.shape[1], LANES)
    whole = size - size % LANES
    for task in prange(-(-len(visible) // TILE)):
        weights, q = np.empty(heads * s, np.float32), np.empty(width, np.float32)
        places, gains = np.empty(s, np.int64), np.empty(heads, np.float32)
        for row in range(task * TILE, min((task + 1) * TILE, len(visible))):
            _copy(queries, row * q_stride, 0, q, 0, 0, 1, width, size**-0.5)
            keys = _score_rows(q, memory, m_stride, visible[row], places, weights, s, heads, size)
            for head in range(heads):
                gains[head] = 1 / exponentiate(weights, head * s, keys, weights, head * s)[1] if keys else 0
            for head in range(heads):
                for j in range(head * size, (head + 1) * size, LANES):
                    count = LANES if j < head * size + whole else size - whole
                    sums = _mix_rows(weights, head * s, memory, places, keys, width + j, count)
                    store_first(out, row * width + j, count, sums * splat(gains[head]))


@helper
def _score_rows(
    q: Array, memory: Array, stride: int, visible: Array, places: Array, scores: Array, s: int, heads: int, size: int
) -> int:
    """Fills `places` with where each visible key begins, and `scores` [heads, s]. Returns the number of keys."""
    keys, whole = 0, size - size % LANES
    for other in visible:
        if other >= 0:
            places[np.uint64(keys)] = at = (other + 1) * stride - 2 * heads * size
            for head in range(heads):
                first = head * size
                sums = splat(0)
                for j in range(first, first + whole, LANES):
                    sums = fma(load(q, j), load(memory, at + j), sums)
                    prefetch(memory, at + heads * size + j)  # the value
                if whole < size:
                    j, count = first + whole, size - whole
                    sums = fma(load_first(q, j, count, 0), load_first(memory, at + j, count, 0), sums)
                scores[np.uint64(head * s + keys)] = total(sums)
            keys += 1
    return keys


@helper
def _mix_rows(weights: Array, first: int, memory: Array, places: Array, keys: int, column: int, count: int) -> Any:
    """One vector of the weighted sum of the values. Two sums, so that one addition need not wait for the last."""
    even = odd = splat(0)
    for n in range(keys):
        values = load_first(memory, places[np.uint64(n)] + column, count, 0)
        even, odd = odd, fma(splat(weights[np.uint64(first + n)]), values, even)
    return even + odd
