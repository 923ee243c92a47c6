"""What a run's folder says about the course of its training."""

import json
import math
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..diagnostics import log_file
from .records import COLLAPSED, OK, Row

Series = dict[int, float]  # by update

LATE = 0.8  # "late in training" is what comes after this share of its updates
END = 0.02  # the share of the log that tells how training ended
# A collapse ends above the best loss by this share of the early loss, and by this many typical steps between log lines.
COLLAPSE_SHARE, COLLAPSE_STEPS = 0.1, 5


def logged_statistics(line: str) -> dict[str, Any]:
    """What one line of fairseq's JSON log reports, if anything."""
    _, found, text = line.partition(' | {"epoch"')
    try:
        return json.loads('{"epoch"' + text) if found else {}
    except ValueError:  # cut short by a kill, or run together with another process's line
        return {}


def place_in_model(layer: str) -> tuple[float, int]:
    """Sorts one stack's norms from its input to its output."""
    if found := re.search(r"layers\.(\d+)\.(self|encoder|final)", layer):
        return int(found[1]), ("self", "encoder", "final").index(found[2])
    return (-1 if layer.endswith("embedding") else math.inf), 0


@dataclass
class History:
    folder: Path

    def curve(self, key: str, updates_key: str = "num_updates") -> Series:
        """A statistic of fairseq's log. Where a resumed run repeats updates, its own lines count."""
        return {int(float(e[updates_key])): float(e[key]) for e in self._log if e.get(key) and updates_key in e}

    def by_layer(self, measure: str) -> dict[str, Series]:
        """At the norms under test: the encoder's if there is one."""
        layers = self._records[0].get(measure, {})
        return {name: series for name, series in layers.items() if name.startswith("encoder.")} or layers

    def late_means(self, measure: str) -> dict[str, float]:
        """By layer, over the last fifth of the span that this measure's records cover."""
        layers = self.by_layer(measure)
        start = LATE * max((max(series) for series in layers.values()), default=0)
        late = {name: [value for update, value in series.items() if update > start] for name, series in layers.items()}
        return {name: sum(values) / len(values) for name, values in late.items() if values}

    def last_spectrum(self) -> dict[int, float]:
        """By rank. Of several embedding matrices, the first."""
        return self._records[1]

    def judged(self, row: Row) -> Row:
        """The run's row, which is not `ok` if its training collapsed."""
        return row | {"status": COLLAPSED} if row["status"] == OK and self._collapsed() else row

    def _collapsed(self) -> bool:
        """By the training loss, which overfitting doesn't raise."""
        losses = np.array([loss for _, loss in sorted(self.curve("loss").items())])
        if len(losses) < 10:
            return False
        tenths = [tenth.mean() for tenth in np.array_split(losses, 10)]
        rise = losses[-math.ceil(END * len(losses)) :].mean() - min(tenths)
        return rise > max(COLLAPSE_SHARE * tenths[0], COLLAPSE_STEPS * np.median(np.abs(np.diff(losses))))

    def summary(self) -> Row:
        """The columns of runs.csv that come from here."""
        rates = self.curve("wps").values()
        row: Row = {"tokens_per_second": round(statistics.median(rates))} if rates else {}
        for measure in ("tid_mean", "tid_std", "tid_power"):
            if means := self.late_means(measure):
                row[measure] = round(sum(means.values()) / len(means), 5)
        return row

    @cached_property
    def _log(self) -> list[Row]:
        path = self.folder / "train.log"
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []
        return [entry for entry in map(logged_statistics, lines) if entry]

    @cached_property
    def _records(self) -> tuple[dict[str, dict[str, Series]], dict[int, float]]:
        measures: dict[str, dict[str, Series]] = defaultdict(lambda: defaultdict(dict))
        spectrum: dict[int, float] = {}
        first_matrix = None
        for update, layer, measure, rank, value in log_file.read(self.folder / log_file.NAME):
            if rank is None:
                measures[measure][layer][update] = value
            elif layer == (first_matrix := first_matrix or layer):
                spectrum[rank] = value  # later records replace earlier ones
        return measures, spectrum
