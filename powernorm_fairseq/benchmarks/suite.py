"""Run the chosen benchmarks, and keep their rows in a CSV file."""

import csv
import importlib.util
import platform
from collections.abc import Callable, Iterator
from pathlib import Path

import fairseq
import torch
from tabulate import tabulate

from .. import hardware
from ..experiments.planning.request import one_of
from ..files import csv_text, write_text
from ..provenance import commit
from . import decoding, layers, preparation, recording, training, updates, whole_run
from .measure import Comparison

Record = dict[str, str]


def run_benchmarks(
    parts: list[str], raw: dict[str, str | None], runs: Path, out: Path, before: Path | None = None
) -> None:
    gpu = torch.cuda.is_available()

    def on(corpus: str, benchmark: Callable[..., Iterator[Comparison]]) -> Callable[[], Iterator[Comparison]]:
        keys = [f"out={runs / corpus}", *([f"raw={raw[corpus]}"] if raw[corpus] else [])]
        return lambda: benchmark(corpus, keys, gpu)

    available = {
        "norms": lambda: layers.benchmark(gpu),
        "train": on("iwslt14", training.benchmark),
        "train-lm": on("ptb", training.benchmark),
        "updates": on("iwslt14", updates.benchmark),
        "updates-lm": on("ptb", updates.benchmark),
        "diagnostics": on("iwslt14", recording.benchmark),
        "diagnostics-lm": on("ptb", recording.benchmark),
        "generate": on("iwslt14", decoding.benchmark),
        "eval-lm": on("ptb", decoding.benchmark),
    }
    if importlib.util.find_spec("ctranslate2"):
        available["ctranslate2"] = on("iwslt14", decoding.against_ctranslate2)
    if before:
        for part, corpus in {"run": "iwslt14", "run-lm": "ptb"}.items():
            available[part] = on(corpus, lambda corpus, keys, gpu: whole_run.benchmark(corpus, keys, before))
    if raw["wmt14"]:
        available["prepare"] = lambda: preparation.benchmark(str(raw["wmt14"]))
    asked = {one_of("benchmark", part, available) for part in parts or available}
    chosen = [available[part] for part in available if part in asked]  # `norms` first, with the default allocator

    path = out / f"bench_{'gpu' if gpu else 'cpu'}.csv"
    out.mkdir(parents=True, exist_ok=True)
    versions = f"Python {platform.python_version()}, torch {torch.__version__}, fairseq {fairseq.__version__}"
    machine = {"hardware": hardware.describe(gpu), "versions": versions, "commit": commit()}
    records = {_key(record): record for record in read_records(path)}
    measured = []
    for benchmark in chosen:
        for row in benchmark():
            print(f"{row.work}: {row.ours} is {row.speedup:.2f}× as fast as {row.peer}", flush=True)
            measured.append(_record(row) | machine)
            records[_key(measured[-1])] = measured[-1]
            write_text(path, csv_text(list(records.values())))
    print(f"\n{markdown(measured)}\n\nWritten to {path}.")


def read_records(path: Path) -> list[Record]:
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())) if path.exists() else []


def markdown(records: list[Record]) -> str:
    lines = [
        [
            *(record[key] for key in ("work", "ours", "peer")),
            f"{record['our_value']} / {record['peer_value']} {record['unit']}",
            f"{record['speedup']}×",
            f"{record['our_megabytes']} / {record['peer_megabytes']}" if record["our_megabytes"] else "",
            record["note"],
        ]
        for record in records
    ]
    return tabulate(lines, ["work", "ours", "peer", "ours / peer", "speed-up", "peak MB", "note"], "github")


def _key(record: Record) -> tuple[str, ...]:
    """A new measurement replaces the same one from the same hardware."""
    return tuple(record[column] for column in ("work", "ours", "peer", "hardware"))


def _record(row: Comparison) -> Record:
    def number(value: object) -> str:
        return (f"{value:.0f}" if value >= 100 else f"{value:.3g}") if isinstance(value, float) else str(value or "")

    return {key: number(value) for key, value in row._asdict().items()} | {"speedup": f"{row.speedup:.2f}"}
