"""Find the runs that a report is about."""

import json
from pathlib import Path

from ..errors import UserError
from ..results import evidence
from ..results.history import History
from ..results.metrics import METRICS
from ..results.records import RESULT, SCORED, Row, grouped, numbers, read_csv, read_result
from .tables import BASELINE

NEEDED = "corpus recipe scale norm placement seed metric status precision settings comparison run".split()


def collect(paths: list[Path]) -> list[Row]:
    """Each row has its `history`, which is empty if its folder is gone. A run that is found twice counts once."""
    found: dict[str, Row] = {}
    for path in paths:
        if not (rows := _rows_at(path)):
            raise UserError(f"{path} holds no runs: name the `out` of `powernorm run`, a run's folder or a runs.csv.")
        for row in rows:
            first = found.setdefault(row["run"], row)
            if not numbers([first], "test"):
                found[row["run"]] = row
            elif not first["history"].folder.is_dir():
                first["history"] = row["history"]
    rows = [row["history"].judged(row) for row in found.values()]
    for row in rows:
        row.update({column: value for column, value in row["history"].summary().items() if not row.get(column)})
    for seed in grouped(rows, "comparison", "seed"):
        _add_bootstrap(seed)
    return rows


def _rows_at(path: Path) -> list[Row]:
    """A folder's own result.json is newer than its row of runs.csv, and an unfinished run has nothing else."""
    if path.is_file():
        listed, folders = read_csv(path), []
    else:
        listed = read_csv(path / "runs.csv")
        folders = [path] if (path / RESULT).exists() else sorted(file.parent for file in path.glob(f"*/{RESULT}"))
    source, root = (path, path.parent) if path.is_file() else (path / "runs.csv", path)
    listed = [{column: (cell or "").strip() for column, cell in row.items()} for row in listed]
    rows = {_checked(row, source)["run"]: row | {"history": History(root / row["run"])} for row in listed}
    for folder in folders:
        row = _checked(read_result(folder) or {}, folder / RESULT)
        rows[row["run"]] = row | {"history": History(folder)}
    return list(rows.values())


def _checked(row: Row, source: Path) -> Row:
    where = f"The run {row.get('run') or 'without a name'} in {source}"
    if missing := [column for column in NEEDED if row.get(column) in (None, "")]:
        raise UserError(f"{where} has no {missing[0]}: mend it, or take it out.")
    if unknown := {row["metric"], row.get("second_metric") or row["metric"]} - set(METRICS):
        raise UserError(f"{where} has the unknown metric {min(unknown)!r}.")
    if row["status"] in SCORED and not numbers([row], "test"):
        raise UserError(f"{where} is finished, but has no test score.")
    try:
        json.loads(row["settings"]).keys()
    except (ValueError, AttributeError):
        raise UserError(f"{where} has settings that are not a JSON object.") from None
    return row


def _add_bootstrap(rows: list[Row]) -> None:
    """rows: the norms of one comparison and seed."""
    rows = [row for row in rows if row.get("signature") and evidence.has_sentences(row["history"].folder)]
    baseline = next((row for row in rows if row["norm"] == BASELINE), None)
    if baseline and (others := [row for row in rows if row is not baseline]):
        folders = [row["history"].folder for row in others]
        p_values = evidence.bootstrap_p_values(baseline["history"].folder, folders, baseline["signature"])
        for row, p in zip(others, p_values, strict=True):
            row["bootstrap_p"] = p
