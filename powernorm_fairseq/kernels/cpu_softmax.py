"""Softmaxes as Numba loops: of the loss, with its gradient, and of search, with its best candidates."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from .cpu_kernel import Array, as_flat, helper, kernel
from .simd import LANES, exp, fma, largest, load, load_first, maximum, splat, store, store_first, total

ROWS_IN_A_TASK = 16


def log_probabilities(logits: Tensor, words: Tensor, each: float, bonus: float, gradient: bool) -> Tensor:
    """logits: [N, V]. words: [N]. Returns each row's log p(word), and the sum of all its log p: [N, 2].

    With `gradient`, the logits are overwritten by p − `each`, less a further `bonus` at the row's word.
    """
    terms = np.empty((len(logits), 2), np.float32)
    _log_probabilities(as_flat(logits), logits.shape[1], words.numpy(), each, bonus, gradient, terms)
    return torch.from_numpy(terms)


def best_candidates(logits: Tensor, so_far: Array, penalties: Array, count: int) -> tuple[Array, Array]:
    """logits: [B·K or more, V]. so_far: [B, K], the beams' scores. penalties: [V], taken from each word's log p.

    Returns each sentence's best totals, in falling order, and their numbers beam·V + word: [B, count] each.
    """
    totals, numbers = np.full((len(so_far), count), -np.inf, np.float32), np.zeros((len(so_far), count), np.int64)
    _best_candidates(as_flat(logits), so_far, penalties, totals, numbers)
    return totals, numbers


@helper
def exponentiate(x: Array, start: int, count: int, out: Array, at: int) -> tuple[np.float32, np.float32]:
    """out[at:] = exp(x[start : start + count] − their maximum), and zero to the end of the last vector.

    Returns that maximum, and the sum of what was written.
    """
    whole = count - count % LANES
    top = rest = load_first(x, start + whole, count - whole, -np.inf)
    for j in range(0, whole, LANES):
        top = maximum(load(x, start + j), top)
    shift, sums = largest(top), splat(0)
    for j in range(0, count, LANES):
        values = exp((load(x, start + j) if j < whole else rest) - splat(shift))
        store(out, at + j, values)
        sums = sums + values
    return shift, total(sums)


@kernel
def _log_probabilities(
    logits: Array, size: int, words: Array, each: float, bonus: float, gradient: bool, terms: Array
) -> None:
    whole = size - size % LANES
    for task in prange(-(-len(words) // ROWS_IN_A_TASK)):
        powers = np.empty(size + LANES, np.float32)
        for row in range(task * ROWS_IN_A_TASK, min((task + 1) * ROWS_IN_A_TASK, len(words))):
            start, word = row * size, words[row]
            shift, power_sum = exponentiate(logits, start, size, powers, 0)
            log_sum = shift + np.log(power_sum)
            terms[row, 0] = total(load_first(logits, start + word, 1, 0)) - log_sum
            sums = load_first(logits, start + whole, size - whole, 0)
            gain, offset = splat(1 / power_sum), splat(-each)
            powers[word] -= bonus * power_sum
            for j in range(0, whole, LANES):
                sums = sums + load(logits, start + j)
                if gradient:
                    store(logits, start + j, fma(load(powers, j), gain, offset))
            if gradient:
                store_first(logits, start + whole, size - whole, fma(load(powers, whole), gain, offset))
            terms[row, 1] = total(sums) - size * log_sum


@kernel
def _best_candidates(logits: Array, so_far: Array, penalties: Array, totals: Array, numbers: Array) -> None:
    (sentences, beams), size, last = so_far.shape, len(penalties), totals.shape[1] - 1
    for sentence in prange(sentences):
        powers, best, chosen = np.empty(size + LANES, np.float32), totals[sentence], numbers[sentence]
        for beam in range(beams):
            start, score = (sentence * beams + beam) * size, so_far[sentence, beam]
            shift, power_sum = exponentiate(logits, start, size, powers, 0)
            offset = shift + np.log(power_sum)
            for block in range(0, size, 4 * LANES):
                end, top = min(block + 4 * LANES, size), splat(-np.inf)
                for j in range(block, end, LANES):
                    top = maximum(
                        load_first(logits, start + j, end - j, -np.inf) - load_first(penalties, j, end - j, 0), top
                    )
                if largest(top) - offset + score < best[last]:
                    continue
                for word in range(block, end):
                    candidate, place = logits[start + word] - penalties[word] - offset + score, last
                    if candidate > best[last]:
                        while place and candidate > best[place - 1]:
                            best[place], chosen[place] = best[place - 1], chosen[place - 1]
                            place -= 1
                        best[place], chosen[place] = candidate, beam * size + word
