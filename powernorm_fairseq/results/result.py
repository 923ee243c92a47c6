"""The result of one run. It is stored as `result.json` in the run's folder, and as a row of `runs.csv`."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_args

from ..errors import UserError
from ..files import read_record, write_record
from .history import History
from .metrics import METRICS

RESULT = "result.json"
TRIAL = "-trial-"  # in the name of a run
SCORED = OK, IN_WARMUP, COLLAPSED = "ok", "ended in warm-up", "collapsed"
DIVERGED, FAILED, UNFINISHED = "diverged", "failed", "unfinished"
NEEDED = "corpus recipe scale norm placement seed metric status precision settings comparison run".split()

Item = TypeVar("Item")


@dataclass(frozen=True, kw_only=True)
class Result:
    """Each field down to `data_hash` is a column; docs/experiments.md says what they hold."""

    corpus: str
    recipe: str
    scale: str
    norm: str
    placement: str
    seed: int
    metric: str
    valid: float | None = None
    test: float | None = None
    status: str = UNFINISHED
    updates: int | None = None
    train_seconds: float | None = None
    tokens_per_second: int | None = None
    tid_mean: float | None = None
    tid_std: float | None = None
    tid_power: float | None = None
    precision: str
    hardware: str = ""
    commit: str = ""
    signature: str = ""
    second_metric: str = ""
    second_valid: float | None = None
    second_test: float | None = None
    second_signature: str = ""
    settings: dict[str, Any]
    comparison: str
    run: str
    command: str = ""
    best_update: int | None = None
    model_name: str = ""
    data_hash: str = ""

    error: str = field(default="", compare=False)
    bootstrap_p: float | None = field(default=None, compare=False)
    history: History = field(default_factory=History, compare=False)

    @property
    def is_final(self) -> bool:
        """Trying again would give the same."""
        return self.status not in (FAILED, UNFINISHED)

    @property
    def is_trial(self) -> bool:
        """It was made to tune a value, and has no test score."""
        return TRIAL in self.run

    @property
    def model_hash(self) -> str:
        """The same for every seed."""
        return self.model_name.rpartition("-")[2]

    def with_history(self, folder: Path) -> "Result":
        """The run is not `ok` if the training in its folder collapsed."""
        history = History(folder)
        return replace(
            self, history=history, status=COLLAPSED if self.status == OK and history.collapsed() else self.status
        )

    def summed_up(self) -> "Result":
        """With the empty columns that its history can fill."""
        return replace(self, **{k: v for k, v in self.history.summary().items() if getattr(self, k) is None})

    def cells(self) -> dict[str, Any]:
        return {column: getattr(self, column) for column in COLUMNS} | {"settings": json.dumps(self.settings)}

    def save(self, folder: Path, settings: dict[str, Any]) -> None:
        write_record(folder / RESULT, {"row": self.cells() | {"error": self.error}, "settings": settings})

    @staticmethod
    def load(folder: Path) -> "Result | None":
        result = Result.stored(folder)
        return result.with_history(folder) if result else None

    @staticmethod
    def stored(folder: Path) -> "Result | None":
        record = read_record(folder / RESULT, "row")
        return Result.from_cells(record["row"], folder / RESULT) if record else None

    @staticmethod
    def from_cells(row: Mapping[str, Any], source: Path) -> "Result":
        cells = {name: str(row[name]).strip() for name in (*COLUMNS, "error") if row.get(name) is not None}
        where = f"The run {cells.get('run') or 'without a name'} in {source}"
        if missing := [column for column in NEEDED if not cells.get(column)]:
            raise UserError(f"{where} has no {missing[0]}: mend it, or take it out.")
        if unknown := {cells["metric"], cells.get("second_metric") or cells["metric"]} - set(METRICS):
            raise UserError(f"{where} has the unknown metric {min(unknown)!r}.")
        if cells["status"] in SCORED and not cells.get("test") and TRIAL not in cells["run"]:
            raise UserError(f"{where} is finished, but has no test score.")
        return Result(**{name: _parsed(name, text, where) for name, text in cells.items() if text})


_TYPES: dict[str, Any] = {each.name: each.type for each in fields(Result)}
COLUMNS = tuple(_TYPES)[: list(_TYPES).index("error")]


def _parsed(column: str, text: str, where: str) -> Any:
    if column == "settings":
        with contextlib.suppress(ValueError):
            if isinstance(settings := json.loads(text), dict):
                return settings
        raise UserError(f"{where} has settings that are not a JSON object.")
    kind = next(iter(get_args(_TYPES[column])), _TYPES[column])
    if kind is str:
        return text
    # A spreadsheet may have saved it with a decimal comma, or in groups of three digits.
    grouped_digits = r"[,.\s](?=\d{3}\b)" if kind is int else r"[,.\s](?=\d{3}[,.])"
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(re.sub(grouped_digits, "", text).replace(",", "."))):
            return kind(number)
    raise UserError(f"{where} has the {column} {text!r}, which is not a number.")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """In the order of each group's first item."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def numbers(results: Iterable[Result], column: str) -> list[float]:
    """Of the runs that have a score and this column."""
    values = (getattr(result, column) for result in results if result.status in SCORED)
    return [value for value in values if value is not None]
