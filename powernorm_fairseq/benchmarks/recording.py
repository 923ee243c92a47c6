"""What `--diagnostics` adds to training, at the interval that each recipe has.

A cost of a percent or two is less than the noise between two processes. So two of fairseq's trainers, one of
which records, take turns on the same batches in this process, and each kind of update is timed apart.
"""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import torch
from fairseq.trainer import Trainer

from ..diagnostics.recorder import SPECTRA_EVERY
from .contenders import planned, trainer_for, with_settings
from .measure import Comparison

ROUNDS = {"cpu": 30, "paper": 3}


def benchmark(corpus: str, keys: list[str], gpu: bool) -> Iterator[Comparison]:
    for scale, rounds in ROUNDS.items():
        run = planned(corpus, [*keys, f"scale={scale}", "norms=ln"])  # the dearest: its shadow needs a pass of its own
        with tempfile.TemporaryDirectory() as folder:
            plain, recording = (
                trainer_for(with_settings(run, {"model.diagnostics": on}), folder) for on in (False, True)
            )
            batches = itertools.cycle(plain.get_train_iterator(epoch=1).next_epoch_itr(shuffle=True))
            first = next(batches)
            for trainer in (plain, recording, plain, recording):  # compiling, and on a GPU recording this batch's graph
                trainer.train_step([first])
            interval = recording.task.update_hook.recorder.interval
            # An update's number decides its kind: ordinary, recorded, or recorded with eigenvalues.
            shares = {
                1: 1 - 1 / interval,
                3 * interval: (1 - 1 / SPECTRA_EVERY) / interval,
                SPECTRA_EVERY * interval: 1 / SPECTRA_EVERY / interval,
            }
            times: dict[int, list[tuple[float, float]]] = {number: [] for number in shares}
            for turn, number in itertools.product(range(rounds), shares):
                batch, order = first if gpu else next(batches), (-1) ** turn  # neither always goes first
                pair = [_seconds(trainer, batch, number) for trainer in (plain, recording)[::order]][::order]
                times[number].append((pair[0], pair[1]))
        without = statistics.median(before for pairs in times.values() for before, _ in pairs)
        ratios = {number: statistics.median(after / before for before, after in times[number]) for number in shares}
        ratio = sum(share * ratios[number] for number, share in shares.items())
        note = "every {} updates; an ordinary, a recorded and a spectra update take {:.3f}, {:.2f} and {:.2f}×"
        yield Comparison(
            f"diagnostics, {corpus} {'paper' if scale == 'paper' else 'cpu-scale'} model",
            "ms",
            "ln, recording",
            "ln",
            1000 * without * ratio,
            1000 * without,
            None,
            None,
            note.format(interval, *ratios.values()),
        )


def _seconds(trainer: Trainer, batch: dict[str, Any], number: int) -> float:
    trainer.set_num_updates(number - 1)
    start = time.perf_counter()
    trainer.train_step([batch])
    if trainer.cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start
