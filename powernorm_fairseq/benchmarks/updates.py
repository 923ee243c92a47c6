"""Updates of the `cpu` recipes on one thread, in this process, where two kinds can take turns batch by batch."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import torch
from fairseq.trainer import Trainer
from torch.utils._python_dispatch import TorchDispatchMode

from ..kernels.linear import linear
from .contenders import planned, trainer_for
from .measure import Comparison

UNTIMED = 100  # updates, by which oneDNN has met nearly all shapes
SECONDS = 20  # for each side, at least
REPLAYED_BATCHES = 20


def benchmark(corpus: str, keys: list[str], gpu: bool) -> Iterator[Comparison]:
    if gpu:
        return
    variants = {"pn": ["norms=pn"], "ln": ["norms=ln"]}
    if corpus == "iwslt14":  # a language model's batches have no padding to begin with
        variants["pn, mixed batches"] = ["norms=pn", "model.mixed_batches=true"]
    runs = {name: planned(corpus, [*keys, "scale=cpu", *own]) for name, own in variants.items()}
    work = f"an update on one thread in {runs['pn'].planned.precision}, {corpus} cpu-scale model"
    with _one_thread(), tempfile.TemporaryDirectory() as folder:
        trainers = {name: trainer_for(run, folder) for name, run in runs.items()}
        batches = {name: _endless(trainer) for name, trainer in trainers.items()}
        seconds, tokens = dict.fromkeys(trainers, 0.0), dict.fromkeys(trainers, 0)
        for number in itertools.count():
            for name, trainer in trainers.items():
                start = time.perf_counter()
                trainer.train_step([batch := next(batches[name])])
                seconds[name] += (number >= UNTIMED) * (time.perf_counter() - start)
                tokens[name] += (number >= UNTIMED) * batch["ntokens"]
            if min(seconds.values()) >= SECONDS:
                break
        rates = {name: tokens[name] / seconds[name] for name in trainers}
        rates["its products alone"] = _rate_of_products(trainers["pn"], batches["pn"])
    for ours, peer in (("pn", "its products alone"), ("pn", "ln"), ("pn, mixed batches", "pn")):
        if ours in rates:
            yield Comparison(work, "tokens/s", ours, peer, rates[ours], rates[peer], None, None)


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _endless(trainer: Trainer) -> Iterator[dict[str, Any]]:
    for epoch in itertools.count(1):
        yield from trainer.get_train_iterator(epoch).next_epoch_itr(shuffle=True)


class _Products(TorchDispatchMode):
    """Notes the two operands of each matrix product. Attention's batched ones are left out."""

    def __init__(self) -> None:
        super().__init__()
        self.operands: list[tuple[torch.Tensor, ...]] = []

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.addmm_):
            self.operands.append(arguments[-2:])
        return function(*arguments, **(options or {}))


@torch.no_grad()
def _rate_of_products(trainer: Trainer, batches: Iterator[dict[str, Any]]) -> float:
    """Each product at its best of three, on contiguous operands that are in the cache."""
    seconds, tokens = 0.0, 0
    for batch in itertools.islice(batches, REPLAYED_BATCHES):
        with torch.enable_grad(), _Products() as products:
            trainer.train_step([batch])
        tokens += batch["ntokens"]
        for left, right in products.operands:
            left, right, times = left.contiguous(), right.t().contiguous(), []
            for _ in range(3):
                start = time.perf_counter()
                linear(left, right)
                times.append(time.perf_counter() - start)
            seconds += min(times)
    return tokens / seconds
