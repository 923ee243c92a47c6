"""What is stored about runs: `result.json` in each run's folder, and `runs.csv` beside them."""

import contextlib
import csv
import io
import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..errors import UserError
from ..files import csv_text, write_text

Row = dict[str, Any]

FORMAT = 1  # of result.json
RESULT = "result.json"
SCORED = OK, IN_WARMUP, COLLAPSED = "ok", "ended in warm-up", "collapsed"
DIVERGED, FAILED, UNFINISHED = "diverged", "failed", "unfinished"
COLUMNS = (
    "corpus",
    "recipe",
    "scale",
    "norm",
    "placement",
    "seed",
    "metric",
    "valid",
    "test",
    "status",
    "updates",
    "train_seconds",
    "tokens_per_second",
    "tid_mean",
    "tid_std",
    "tid_power",
    "precision",
    "hardware",
    "commit",
    "signature",
    "second_metric",
    "second_valid",
    "second_test",
    "second_signature",
    "settings",
    "comparison",
    "run",
    "command",
)


def read_result(folder: Path) -> Row | None:
    return read_stored(folder)[0] if (folder / RESULT).exists() else None


def read_stored(folder: Path) -> tuple[Row, dict[str, Any]]:
    """A run's row and its settings."""
    path = folder / RESULT
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        version, row = content["format"], content["row"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged: delete it, and the run will be scored again.") from None
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, from a newer release than this one, which reads {FORMAT}.")
    return row, content.get("settings", {})


def read_csv(path: Path) -> list[Row]:
    """Also as a spreadsheet saves it: with a byte-order mark, CRLF, semicolons or empty rows."""
    try:
        text = path.read_bytes().decode("utf-8-sig").lstrip() if path.exists() else ""
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as “CSV UTF-8”.") from None
    if not text:
        return []
    reader = csv.DictReader(io.StringIO(text, newline=""), delimiter=max(",;\t", key=text.splitlines()[0].count))
    if missing := [column for column in ("run", "norm", "test") if column not in (reader.fieldnames or ())]:
        raise UserError(f"{path} has no column {missing[0]!r} in its first line: mend it, or move it away.")
    rows = [row for row in reader if any(str(cell or "").strip() for cell in row.values())]
    if overfull := [number for number, row in enumerate(rows, 1) if None in row]:
        raise UserError(f"Row {overfull[0]} of {path} has more cells than the header: mend it, or move it away.")
    return rows


def add_to_csv(path: Path, new: list[Row]) -> None:
    """Add these runs' rows, or bring them up to date. Other rows, and columns that the user added, stay."""
    with FileLock(path.with_name(".runs.lock")):
        rows = read_csv(path)
        by_run = {row["run"]: row for row in rows}
        for row in new:
            if row["run"] not in by_run:
                rows.append(by_run.setdefault(row["run"], {}))
            by_run[row["run"]].update({column: row.get(column) for column in COLUMNS})
        write_text(path, csv_text(rows, first=COLUMNS))


def grouped(rows: Iterable[Row], *columns: str) -> list[list[Row]]:
    """Those that agree in these columns, in the order of their first row."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(str(row[column]) for column in columns), []).append(row)
    return list(groups.values())


def numbers(rows: Iterable[Row], column: str) -> list[float]:
    """Of the rows that have a score and this column."""
    scored = (row for row in rows if row["status"] in SCORED)
    return [_number(row, column) for row in scored if row.get(column) not in (None, "")]


def _number(row: Row, column: str) -> float:
    """A spreadsheet may have saved it with a decimal comma or, if it is whole, in groups of three digits."""
    text = str(row[column])
    text = re.sub(r"[,.\s](?=\d{3}\b)", "", text) if column == "tokens_per_second" else text
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise UserError(f"The {column} of run {row['run']} is {row[column]!r}, which is not a number.")
