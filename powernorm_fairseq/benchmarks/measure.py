"""What a measurement is, and how a command is timed."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from ..hardware import KERNEL_CACHES

# A process's peak memory starts at its parent's size, so a small process starts each command and reports on it.
METER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print("", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, sep="\\n")
sys.exit(status)
"""


class Sample(NamedTuple):
    values: list[float]
    megabytes: float | None = None  # peak memory
    output: str = ""


class Comparison(NamedTuple):
    work: str
    unit: str  # a time ("ms", "s") or a rate ("…/s")
    ours: str
    peer: str
    our_value: float
    peer_value: float
    our_megabytes: float | None
    peer_megabytes: float | None
    note: str = ""

    @property
    def speedup(self) -> float:
        return self.our_value / self.peer_value if self.unit.endswith("/s") else self.peer_value / self.our_value


def interleaved(contenders: Mapping[str, Callable[[], Sample]], rounds: int) -> dict[str, Sample]:
    """Take turns, so that a machine that slows down slows everyone down."""
    taken = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {
        name: Sample(
            [value for turn in taken for value in turn[name].values],
            max(turn[name].megabytes or 0 for turn in taken) or None,
            taken[-1][name].output,
        )
        for name in contenders
    }


def compared(work: str, unit: str, samples: dict[str, Sample], pairs: Iterable[tuple[str, str]]) -> list[Comparison]:
    """Medians, for each (ours, peer) of which both were measured."""
    medians = {name: statistics.median(sample.values) for name, sample in samples.items()}
    return [
        Comparison(
            work, unit, ours, peer, medians[ours], medians[peer], samples[ours].megabytes, samples[peer].megabytes
        )
        for ours, peer in pairs
        if ours in samples and peer in samples
    ]


def run_command(command: list[str], checkout: Path | None = None) -> Sample:
    """Run a fairseq or powernorm command in a new interpreter. The value is its wall time in seconds."""
    module = command[0].replace("fairseq-", "fairseq_cli.").replace("-", "_").replace("powernorm", "powernorm_fairseq")
    # Stock fairseq must not inherit what a model of ours has set in this process.
    environment = {name: value for name, value in os.environ.items() if name not in KERNEL_CACHES}
    if checkout:  # before the working folder, which may hold this package too
        environment |= {"PYTHONPATH": str(checkout.absolute()), "PYTHONSAFEPATH": "1"}
    if "--user-dir" not in command:
        # Without the plugin, fairseq cannot load its own checkpoints. These are ones that the benchmark has just made.
        environment["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    line = [sys.executable, "-c", METER, sys.executable, "-m", module, *command[1:]]
    start = time.perf_counter()
    done = subprocess.run(line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    seconds, output = time.perf_counter() - start, done.stdout.decode(errors="replace")
    if done.returncode:
        raise UserError(f"{' '.join(command)} failed:\n{output[-3000:]}")
    output, _, peak = output.rstrip().rpartition("\n")
    return Sample([seconds], int(peak) / (2**20 if sys.platform == "darwin" else 2**10), output)
