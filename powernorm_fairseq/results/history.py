"""What a run's folder says about the course of its training."""

import graphlib
import itertools
import json
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..diagnostics import log_file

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


@dataclass
class History:
    folder: Path | None = None  # a run whose folder is gone has an empty history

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

    def collapsed(self) -> bool:
        """By the training loss, which overfitting doesn't raise."""
        losses = np.array([loss for _, loss in sorted(self.curve("loss").items())])
        if len(losses) < 10:
            return False
        tenths = [tenth.mean() for tenth in np.array_split(losses, 10)]
        rise = losses[-math.ceil(END * len(losses)) :].mean() - min(tenths)
        return rise > max(COLLAPSE_SHARE * tenths[0], COLLAPSE_STEPS * np.median(np.abs(np.diff(losses))))

    def summary(self) -> dict[str, Any]:
        """The columns of runs.csv that come from here."""
        rates = self.curve("wps").values()
        row: dict[str, Any] = {"tokens_per_second": round(statistics.median(rates))} if rates else {}
        for measure in ("tid_mean", "tid_std", "tid_power"):
            if means := self.late_means(measure):
                row[measure] = round(sum(means.values()) / len(means), 5)
        return row

    @cached_property
    def _log(self) -> list[dict[str, Any]]:
        path = self.folder and self.folder / "train.log"
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path and path.exists() else []
        return [entry for entry in map(logged_statistics, lines) if entry]

    @cached_property
    def _records(self) -> tuple[dict[str, dict[str, Series]], dict[int, float], list[list[str]]]:
        """The measures, the last spectrum, and each recorded batch's layers in the order that it met them."""
        measures: dict[str, dict[str, Series]] = defaultdict(lambda: defaultdict(dict))
        spectrum: dict[int, float] = {}
        passes: dict[int, dict[str, None]] = defaultdict(dict)
        first_matrix = None
        for update, layer, measure, rank, value in log_file.read(self.folder / log_file.NAME) if self.folder else ():
            if rank is None:
                measures[measure][layer][update] = value
                passes[update][layer] = None
            elif layer == (first_matrix := first_matrix or layer):
                spectrum[rank] = value  # later records replace earlier ones
        return measures, spectrum, [list(layers) for layers in passes.values()]


def layers_in_order(histories: list[History]) -> list[str]:
    """The norms under test, from the input on. No single batch need have met them all, as under layer drop."""
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for layers in (layers for history in histories for layers in history._records[2]):
        order.add(layers[0])
        for earlier, later in itertools.pairwise(layers):
            order.add(later, earlier)
    under_test = {layer for history in histories for layer in history.by_layer("tid_mean")}
    return [layer for layer in order.static_order() if layer in under_test]
