"""`fairseq-train` on the paper's models, with real batches."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch

from .. import hardware
from ..experiments.progress import logged_statistics
from ..experiments.run import Run
from .contenders import planned, stock, with_settings
from .measure import Comparison, Sample, compared, interleaved, run_command


class Schedule(NamedTuple):
    rounds: int
    untimed: int  # updates at the start: compiling, and on a GPU recording most of the graphs
    timed: int
    interval: int  # updates in one sample


CPU = Schedule(rounds=3, untimed=1, timed=3, interval=1)
GPU = Schedule(rounds=1, untimed=300, timed=200, interval=25)
SIZES = {"paper": "paper model", "cpu": "cpu-scale model"}

PAIRS = [
    ("pn, fp32", "stock, fp32"),
    ("pn, fp32", "ln, fp32"),
    ("pn, bf16", "stock, fp32"),
    ("pn, bf16", "stock, bf16"),
    ("pn, bf16", "stock, fp16"),
    ("pn, fp16", "stock, fp16"),
    ("pn, bf16", "ln, bf16"),
]


def benchmark(corpus: str, keys: list[str], gpu: bool) -> Iterator[Comparison]:
    for scale in ("paper",) if gpu else SIZES:
        schedule = GPU if gpu else CPU if scale == "paper" else CPU._replace(untimed=5, timed=15, interval=5)
        run = with_settings(
            planned(corpus, [*keys, f"scale={scale}", "norms=pn", "model.autocast=off"]),
            {"common.log_interval": schedule.interval, "checkpoint.no_save": True, "dataset.disable_validation": True},
        )
        commands = _commands(run, gpu, schedule.untimed + schedule.timed)
        contenders = {name: partial(_train, command, schedule, gpu) for name, command in commands.items()}
        samples = interleaved(contenders, schedule.rounds)  # type: ignore[arg-type]
        for row in compared(f"fairseq-train, {corpus} {SIZES[scale]}", "tokens/s", samples, PAIRS):
            yield row._replace(note=f"whole command: {samples[row.ours].output} and {samples[row.peer].output}")


def _commands(run: Run, gpu: bool, updates: int) -> dict[str, list[str]]:
    def ours(**settings: object) -> list[str]:
        command = with_settings(run, {f"model.{key}": value for key, value in settings.items()}).train_command()
        # A cosine schedule needs its period to outlast the warm-up, however few updates are run.
        period = ["--lr-period-updates", str(run["optimization.max_update"])] * ("cosine" in command)
        return [*command, *period, "--max-update", str(updates)]

    tuned_stock = ["powernorm.benchmarks.tuned_stock", *stock(ours())[1:]]
    if gpu:
        commands = {"stock, fp16": [*tuned_stock, "--fp16"], "pn, fp16": [*ours(), "--fp16"]}
    else:
        commands = {"stock, fp32": stock(ours()), "pn, fp32": ours(), "ln, fp32": ours(norm="ln")}
    if hardware.has_bf16(gpu):
        commands |= {"pn, bf16": ours(autocast="bf16"), "ln, bf16": ours(autocast="bf16", norm="ln")}
        if not gpu:
            commands["stock, bf16"] = tuned_stock
    return commands


def _train(command: list[str], schedule: Schedule, gpu: bool) -> Sample:
    """fairseq's own count of target tokens a second."""
    whole = run_command(command)
    logged = [entry for entry in map(logged_statistics, whole.output.splitlines()) if "update" in entry]
    timed = [entry for entry in logged if float(entry["num_updates"]) > schedule.untimed]
    megabytes = whole.megabytes
    if gpu:
        total = torch.cuda.get_device_properties(0).total_memory / 2**20
        megabytes = total - 1024 * min(float(entry["gb_free"]) for entry in logged)
    return Sample([float(entry["wps"]) for entry in timed], megabytes, f"{whole.values[0]:.0f} s")
