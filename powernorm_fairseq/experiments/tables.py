"""Rows of runs, summed up as tables: one for each corpus and scale, with a line for each norm."""

import json
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tabulate import tabulate

from .metrics import METRICS
from .records import IN_WARMUP, OK, Row


class Table(NamedTuple):
    title: str
    header: list[str]
    lines: list[list[str]]
    notes: list[str]

    def markdown(self) -> str:
        body = tabulate(self.lines, self.header, "github", disable_numparse=True)
        return "\n\n".join([self.title, body, *self.notes])


def grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> list[list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())


def tables(rows: list[Row]) -> list[Table]:
    return [_table(group) for group in grouped(rows, lambda row: (row["corpus"], row["scale"], row["metric"]))]


def _table(rows: list[Row]) -> Table:
    first = rows[0]
    overrides = [json.loads(row["settings"]) for row in rows]
    swept = [key for key in {key: 0 for o in overrides for key in o} if len({str(o.get(key)) for o in overrides}) > 1]
    second = next((row["second_metric"] for row in rows if row.get("second_metric")), None)
    columns = {"valid": "valid", "test": "test"} | ({"second_test": f"test {METRICS[second].title}"} if second else {})
    lines = []
    # Only runs that differ in nothing but their seed are ever averaged.
    for comparison in grouped(rows, lambda row: row["comparison"]):
        for seeds in grouped(comparison, lambda row: row["norm"]):
            scored = [row for row in seeds if row["status"] in (OK, IN_WARMUP)]
            others = Counter(row["status"] for row in seeds if row["status"] != OK)
            lines.append(
                [
                    seeds[0]["norm"],
                    *(str(json.loads(seeds[0]["settings"]).get(key, "default")) for key in swept),
                    *(_mean([float(row[column]) for row in scored]) for column in columns),
                    str(len(scored)),
                    "; ".join(f"{count} of {len(seeds)} {status}" for status, count in others.items()) or OK,
                ]
            )
    signatures = {row.get(key) for row in rows for key in ("signature", "second_signature")} - {None, ""}
    return Table(
        f"{first['corpus']}, {first['scale']} scale: {METRICS[first['metric']].title}",
        ["norm", *swept, *columns.values(), "seeds", "status"],
        lines,
        [f"sacreBLEU signature: {signature}" for signature in sorted(map(str, signatures))],
    )


def _mean(values: list[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:.2f}" if values else "–"
    return f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}"
