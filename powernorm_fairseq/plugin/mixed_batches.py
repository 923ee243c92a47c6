"""`--mixed-batches`: training batches drawn at random in each epoch, instead of grouped by length."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


def with_mixed_batches(
    task: Any, split: str, stock: Callable[..., Any], dataset: Any, *rest: Any, **options: Any
) -> Any:
    """A wrapper for the task's `get_batch_iterator`, which the trainer calls once an epoch."""
    if dataset is not task.datasets.get(split):
        return stock(dataset, *rest, **options)
    by_length = vars(dataset).setdefault("batch_by_length", dataset.batch_by_size)
    dataset.batch_by_size = partial(_mixed, by_length, dataset, [options.get("seed", 1), options.get("epoch", 1)])
    return stock(dataset, *rest, **options | {"disable_iterator_cache": True})


def _mixed(
    by_length: Callable[..., Any], dataset: Any, seed: list[int], indices: Any, *rest: Any, **limits: Any
) -> Any:
    """As many batches as grouping by length gives, each with an equal share of the real tokens."""
    count = len(by_length(indices, *rest, **limits))
    order = np.random.default_rng(seed).permutation(np.sort(indices))
    tokens = np.fromiter(map(dataset.num_tokens, order), np.int64, len(order)).cumsum()
    ends = np.searchsorted(tokens, np.linspace(0, tokens[-1], count + 1)[1:-1], side="right")
    return [batch for batch in np.split(order, ends) if len(batch)]
