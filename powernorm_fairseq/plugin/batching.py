"""Mend two faults in the batching of every fairseq built from its main branch since 2022."""

from collections.abc import Callable
from typing import Any

import numpy as np


def with_whole_stable_batches(task: Any) -> Callable[..., Any]:
    """A replacement for `task.get_batch_iterator`."""
    stock = task.get_batch_iterator

    def get_batch_iterator(dataset: Any, *arguments: Any, **options: Any) -> Any:
        if "batch_by_size" not in vars(dataset):
            dataset.batch_by_size = _KeepingLastBatch(dataset.batch_by_size)
        rebuilt = options.get("disable_iterator_cache") or options.get("update_epoch_batch_itr")
        if rebuilt or not task.can_reuse_epoch_itr(dataset) or dataset in task.dataset_to_epoch_iter:
            return stock(dataset, *arguments, **options)
        # Sentences are grouped into batches once, with a seed that depends on the epoch in which the process
        # starts. A resumed run must have the first epoch's groups, as an uninterrupted one does.
        iterator = stock(dataset, *arguments, **options | {"epoch": 1})
        iterator.epoch = max(options.get("epoch", 1), 1)
        return iterator

    return get_batch_iterator


class _KeepingLastBatch:
    """fairseq drops the last batch unless its size is a multiple of 8.

    A class, not a closure, because data-loading workers may be sent the dataset by pickle.
    """

    def __init__(self, batch_by_size: Callable[..., Any]) -> None:
        self.batch_by_size = batch_by_size

    def __call__(self, indices: Any, *arguments: Any, **limits: Any) -> list[Any]:
        batches = list(self.batch_by_size(indices, *arguments, **limits))
        batched = sum(map(len, batches))
        return batches + [np.asarray(indices[batched:])] if batched < len(indices) else batches
