"""How a comparison's runs were chosen: the tuned values, the seeds that `margin` began with, and the baseline.

A row of runs.csv cannot say that, so `design.json` beside it does.
"""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from ..errors import UserError
from ..files import read_record, write_record
from .metrics import METRICS

NAME = "design.json"
BASELINE = "ln"
TOLERANCE = 0.02  # a norm tolerates the values whose validation score is within this share of its best


def tolerable(score: float, best: float) -> bool:
    return abs(score - best) <= TOLERANCE * abs(best)


@dataclass(frozen=True)
class Trial:
    values: dict[str, float]
    valid: float | None  # None if it diverged or collapsed


class Range(NamedTuple):
    low: float
    high: float
    open_below: bool  # no lower value was tried
    open_above: bool


@dataclass(frozen=True)
class Tuning:
    """One norm's search."""

    norm: str
    keys: list[str]  # as they were asked for; the norm may take only some
    metric: str
    shared: str  # the comparison that it started from
    comparison: str  # that of the runs with the chosen values
    model: str  # the hash of their model
    chosen: dict[str, float]
    at_limit: list[str]  # the keys whose best value may lie beyond those that could be tried
    trials: list[Trial]

    def along(self, key: str) -> list[Trial]:
        """By rising value, those that have the chosen value of every other key."""
        found = [trial for trial in self.trials if trial.values | {key: self.chosen[key]} == self.chosen]
        return sorted(found, key=lambda trial: trial.values[key])

    def tolerated(self, key: str) -> Range | None:
        """The unbroken range around the chosen value. None if no trial gave a score."""
        trials = self.along(key)
        values, scores = [trial.values[key] for trial in trials], [trial.valid for trial in trials]
        low = high = values.index(self.chosen[key])
        if (best := scores[low]) is None:
            return None
        near = [score is not None and tolerable(score, best) for score in scores]
        while low > 0 and near[low - 1]:
            low -= 1
        while high + 1 < len(near) and near[high + 1]:
            high += 1
        return Range(values[low], values[high], low == 0, high + 1 == len(near))


@dataclass(frozen=True)
class Stages:
    """Stein's two stages: the first seeds' spread decides how many seeds there are, and gives the interval's width."""

    margin: float
    first_seeds: list[int]


@dataclass(frozen=True)
class Design:
    tunings: list[Tuning] = field(default_factory=list)
    stages: dict[str, Stages] = field(default_factory=dict)  # by comparison
    baseline: str | None = None  # the last that was named
    margin: float | None = None  # a reader's own, in place of the stages'; not stored

    def baseline_among(self, norms: Iterable[str]) -> str:
        return self.baseline if self.baseline and self.baseline in norms else BASELINE

    def updated(self, newer: "Design") -> "Design":
        tunings = {(each.shared, each.norm, *each.keys): each for each in (*self.tunings, *newer.tunings)}
        return Design(list(tunings.values()), self.stages | newer.stages, newer.baseline or self.baseline)


def read(folders: Iterable[Path]) -> Design:
    design = Design()
    for path in (folder / NAME for folder in folders):
        if record := read_record(path, "design"):
            try:
                design = design.updated(_parsed(record["design"]))
            except (KeyError, TypeError, ValueError, AttributeError):
                raise UserError(f"{path} is damaged: delete it, and repeat the commands that made it.") from None
    return design


def _parsed(stored: dict[str, Any]) -> Design:
    tunings = [Tuning(**each | {"trials": [Trial(**trial) for trial in each["trials"]]}) for each in stored["tunings"]]
    stages = {name: Stages(float(s["margin"]), [*map(int, s["first_seeds"])]) for name, s in stored["stages"].items()}
    for tuning in tunings:  # so that a fault shows here, and not in the middle of a report
        METRICS[tuning.metric], [tuning.tolerated(key) for key in tuning.chosen]
    if not all(0 < each.margin < math.inf for each in stages.values()):
        raise ValueError
    return Design(tunings, stages, stored.get("baseline"))


def add(folder: Path, design: Design) -> None:
    if design != Design():
        with FileLock(folder / ".runs.lock"):
            whole = asdict(read([folder]).updated(design))
            write_record(folder / NAME, {"design": {key: whole[key] for key in ("tunings", "stages", "baseline")}})
