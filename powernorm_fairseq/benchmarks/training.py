"""`fairseq-train` on the paper's models, with real batches."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

import torch

from .. import hardware
from ..experiments.planning.run import Run
from ..results.history import logged_statistics
from .contenders import planned, stock, with_settings
from .measure import Comparison, Sample, compared, interleaved, run_command


class Schedule(NamedTuple):
    rounds: int
    untimed: int  # updates at the start
    timed: int
    interval: int  # updates in one sample


SCHEDULES = {  # by whether on a GPU, and scale
    (False, "paper"): Schedule(rounds=3, untimed=1, timed=3, interval=1),
    (False, "cpu"): Schedule(rounds=3, untimed=10, timed=50, interval=10),
    (True, "paper"): Schedule(rounds=1, untimed=50, timed=150, interval=25),
}
# Translation batches come in many shapes, and it takes our model this many updates to have recorded nearly all.
UPDATES_TO_RECORD = 900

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
    for (on_gpu, scale), schedule in SCHEDULES.items():
        if on_gpu != gpu:
            continue
        run = with_settings(
            planned(corpus, [*keys, f"scale={scale}", "norms=pn", "model.autocast=off"]),
            {"common.log_interval": schedule.interval, "checkpoint.no_save": True, "dataset.disable_validation": True},
        )
        records_long = gpu and bool(run.data.languages)
        contenders: dict[str, Callable[[], Sample]] = {}
        for name, command in _commands(run, gpu).items():
            untimed = UPDATES_TO_RECORD if records_long and "stock" not in name else schedule.untimed
            contenders[name] = partial(_train, command, untimed, schedule.timed, gpu)
        samples = interleaved(contenders, schedule.rounds)
        work = f"fairseq-train, {corpus} {'paper' if scale == 'paper' else 'cpu-scale'} model"
        yield from compared(work, "tokens/s", samples, PAIRS)
        if records_long:
            first, last = schedule.untimed, schedule.untimed + schedule.timed
            early = {
                name: sample._replace(values=_rates(sample.output, first, last)) for name, sample in samples.items()
            }
            yield from compared(f"{work}, while recording graphs", "tokens/s", early, [("pn, bf16", "stock, fp16")])


def _commands(run: Run, gpu: bool) -> dict[str, list[str]]:
    def ours(**settings: object) -> list[str]:
        variant = with_settings(run, {f"model.{key}": value for key, value in settings.items()})
        command = variant.train_command(run.out / "benchmark")  # stays empty, so nothing is resumed
        # A cosine schedule needs its period to outlast the warm-up, however few updates are run.
        return command + ["--lr-period-updates", str(run["optimization.max_update"])] * ("cosine" in command)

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


def _train(command: list[str], untimed: int, timed: int, gpu: bool) -> Sample:
    free = [torch.cuda.mem_get_info()[0]] if gpu else []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_command, [*command, "--max-update", str(untimed + timed)])
        while gpu and not wait([running], timeout=1).done:
            free.append(torch.cuda.mem_get_info()[0])
        whole = running.result()
    megabytes = (free[0] - min(free)) / 2**20 if gpu else whole.megabytes
    return Sample(_rates(whole.output, untimed, untimed + timed), megabytes, whole.output)


def _rates(log: str, after: int, until: int) -> list[float]:
    """fairseq's own count of target tokens a second, for each of its intervals between these updates."""
    logged = [entry for entry in map(logged_statistics, log.splitlines()) if "update" in entry]
    return [float(entry["wps"]) for entry in logged if after < float(entry["num_updates"]) <= until]
