"""A whole `powernorm run` of four shortened runs, beside the same command in another checkout of this project."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..provenance import commit
from .measure import Comparison, Sample, compared, interleaved, run_command

UPDATES, TRANSLATED_TOKENS = 300, 4


def benchmark(corpus: str, keys: list[str], before: Path) -> Iterator[Comparison]:
    keys = [*keys, "scale=cpu", "norms=ln,pn", "seeds=1,2", f"optimization.max_update={UPDATES}"]
    keys += [f"lr_scheduler.warmup_updates={UPDATES // 5}"]
    if corpus == "iwslt14":  # or scoring would be most of the run, which at full length it is not
        keys += [f"generation.max_len_b={TRANSLATED_TOKENS}"]
    peer = f"at {commit(before)}"
    contenders = {name: partial(_timed, corpus, keys, root) for name, root in {"now": None, peer: before}.items()}
    work = f"powernorm run {corpus}, four cpu-scale runs of {UPDATES} updates"
    yield from compared(work, "s", interleaved(contenders, 1), [("now", peer)])


def _timed(corpus: str, keys: list[str], checkout: Path | None) -> Sample:
    with tempfile.TemporaryDirectory() as out:
        command = ["powernorm", "run", corpus, *keys, f"out={out}"]
        return run_command(command, checkout)._replace(megabytes=None)  # the runs are not this process's children
