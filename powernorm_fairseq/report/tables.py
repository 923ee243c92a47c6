"""Rows of runs, summed up as tables: one for each corpus and scale, with a line for each norm."""

import re
import statistics
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..experiments.planning.request import BASELINE
from ..results.evidence import Difference, paired_difference, survive_holm
from ..results.metrics import METRICS
from ..results.result import COLLAPSED, OK, Result, grouped, numbers
from .published import published

DIFFERENCE = "test − LN (95% interval)"
NOTES = {
    "smoke": "Runs this short show that things work. Their scores say nothing about the norms.",
    "seeds": "Scores are mean ± standard deviation over seeds.",
    "one seed": "One seed gives no interval, so its difference from LN may be noise.",
    "interval": "Intervals are t-intervals on seed-paired differences. Bold: significant at 5% after Holm's correction "
    "for this table's comparisons, with the same seeds for both norms, and all ok.",
    "no bold": "No difference here meets that bar.",
    "bootstrap": "Bootstrap p: sacreBLEU's paired bootstrap against LN, 1,000 resamples, for each seed. It covers the "
    "noise of the test set only, not that of training.",
}


class Bold(str):
    """A cell that the evidence supports."""


@dataclass
class Line:
    """Runs that differ in nothing but their seed. Only such are ever averaged."""

    seeds: list[Result]
    baseline: list[Result]  # LN's runs with the same settings
    setting: dict[str, str]  # what tells this line's comparison from the table's others
    supported: bool = False
    comparison: int = 0  # its number in the table
    version: str = ""  # the hash of its model, if the norm's code has changed between runs of this comparison

    @property
    def norm(self) -> str:
        return self.seeds[0].norm

    @cached_property
    def difference(self) -> Difference | None:
        ours, theirs = (
            {row.seed: score for row in rows for score in numbers([row], "test")}
            for rows in (self.seeds, self.baseline)
        )
        differences = [score - theirs[seed] for seed, score in ours.items() if seed in theirs]
        return paired_difference(differences) if differences and self.norm != BASELINE else None

    @property
    def all_paired(self) -> bool:
        """If not, the difference is not that of the two means."""
        scored = [len(numbers(rows, "test")) for rows in (self.seeds, self.baseline)]
        return self.difference is not None and scored == [self.difference.pairs] * 2

    @property
    def status(self) -> str:
        others = Counter(row.status for row in self.seeds if row.status != OK)
        return "; ".join(f"{count} of {len(self.seeds)} {status}" for status, count in others.items()) or OK


class Table(NamedTuple):
    name: str  # of the corpus and scale
    title: str
    header: list[str]
    cells: list[list[str]]
    notes: list[str]
    lines: list[Line]


def tables(rows: list[Result]) -> list[Table]:
    """Corpora of one name, as users' own are, are told apart by their text."""
    found = []
    for namesakes in grouped(rows, lambda row: (row.corpus, row.scale, row.metric)):
        corpora = grouped(namesakes, _text_of)
        found += [_table(runs, _origin(runs[0]) if len(corpora) > 1 else "") for runs in corpora]
    return found


def _text_of(row: Result) -> str:
    """Runs of release 0.1 have no `data_hash`. If their corpus is a user's own, its folder must stand for it."""
    return row.data_hash or (_raw(row) if row.recipe in ("translation", "lm") or "other data" in row.corpus else "")


def _raw(row: Result) -> str:
    return next(iter(re.findall(r" ('raw=.*?'(?= |$)|raw=\S+)", row.command)), "").strip("'")


def _origin(row: Result) -> str:
    return (
        f" [{', '.join(filter(None, [_raw(row), f'text {row.data_hash}' if row.data_hash else 'an earlier release']))}]"
    )


def _comparisons(rows: list[Result]) -> list[list[Result]]:
    """A run that was repeated on other hardware is no further seed, so each kind then gets lines of its own."""
    found = []
    for runs in grouped(rows, lambda row: row.comparison):
        repeated = len({row.run for row in runs}) < len(runs)
        found += grouped(runs, lambda row: row.hardware) if repeated else [runs]
    return found


def _lines(number: int, runs: list[Result], setting: dict[str, str]) -> list[Line]:
    versions = grouped(runs, lambda row: (row.norm, row.model_name.rpartition("-")[2]))
    baseline = next((seeds for seeds in reversed(versions) if seeds[0].norm == BASELINE), [])
    counts = Counter(seeds[0].norm for seeds in versions)
    return [
        Line(
            seeds, baseline, setting, comparison=number, version=seeds[0].model_name[-10:] * (counts[seeds[0].norm] > 1)
        )
        for seeds in versions
    ]


def _table(rows: list[Result], origin: str) -> Table:
    comparisons = _comparisons(rows)
    settings = _settings(comparisons)
    lines = [line for number, runs in enumerate(comparisons) for line in _lines(number, runs, settings[number])]
    mark_supported(lines)
    differences = [line.difference for line in lines]
    cells = [_cells(line) for line in lines]
    header = [
        name for name in dict.fromkeys(name for line in cells for name in line) if any(c.get(name) for c in cells)
    ]
    applies = {
        "smoke": rows[0].scale == "smoke",
        "seeds": any(len(numbers(line.seeds, "test")) > 1 for line in lines),
        "one seed": any(d and d.pairs == 1 for d in differences),
        "interval": any(d and d.margin for d in differences),
        "no bold": any(d and d.margin for d in differences) and not any(line.supported for line in lines),
        "bootstrap": "bootstrap p" in header,
    }
    notes = [NOTES[name] for name, needed in applies.items() if needed]
    notes += sorted({note for line in lines for note in published(line.seeds[0])[1]})
    signatures = {each for row in rows for each in (row.signature, row.second_signature) if each}
    notes += [f"sacreBLEU signature: {signature}" for signature in sorted(signatures)]
    metric = METRICS[rows[0].metric]
    name = f"{rows[0].corpus}{origin}, {rows[0].scale} scale"
    title = f"{name}: {metric.title} ({'lower' if metric.lower_is_better else 'higher'} is better)"
    return Table(name, title, header, [[line.get(name, "") for name in header] for line in cells], notes, lines)


def mark_supported(lines: list[Line]) -> None:
    p_values = [line.difference and line.difference.p for line in lines]
    for line, significant in zip(lines, survive_holm(p_values), strict=True):
        # Leaving out a diverged seed would flatter its norm.
        line.supported = significant and line.all_paired and all(row.status == OK for row in line.seeds + line.baseline)


def _settings(comparisons: list[list[Result]]) -> list[dict[str, str]]:
    """For each comparison, the keys that were swept. If those leave two alike, their precision, then their hash."""
    firsts = [rows[0] for rows in comparisons]
    given = [{"model.placement": row.placement} | row.settings for row in firsts]
    swept = [key for key in {key: 0 for keys in given for key in keys} if len({str(g.get(key)) for g in given}) > 1]
    found = [{key: str(keys.get(key, "default")) for key in swept} for keys in given]

    def told_apart(settings: list[dict[str, str]], column: str) -> list[dict[str, str]]:
        if len(set(map(str, settings))) == len(settings) or len({getattr(row, column) for row in firsts}) == 1:
            return settings
        return [setting | {column: str(getattr(row, column))} for setting, row in zip(settings, firsts, strict=True)]

    found = told_apart(found, "precision")
    if len({row.comparison for row in firsts}) < len(firsts):
        found = [setting | {"hardware": row.hardware} for setting, row in zip(found, firsts, strict=True)]
    commits = [sorted({row.commit for row in rows}) for rows in comparisons]
    if (
        not set(commits[0]).intersection(*commits) or len({bool(row.model_name) for row in firsts}) > 1
    ):  # the recipe itself may have changed in between
        names = [", ".join(filter(None, own)) for own in commits]
        found = [setting | {"commit": name} for setting, name in zip(found, names, strict=True)]
    return told_apart(found, "comparison")


def _cells(line: Line) -> dict[str, Any]:
    seeds, difference = line.seeds, difference_cell(line)
    second = next((row.second_metric for row in seeds if row.second_metric), None)
    rates = numbers(seeds, "tokens_per_second")
    return {
        "norm": line.norm,
        **line.setting,
        "model": line.version,
        "valid": _mean(numbers(seeds, "valid")),
        "test": _mean(numbers(seeds, "test")),
        **({f"test {METRICS[second].title}": _mean(numbers(seeds, "second_test"))} if second else {}),
        "seeds": str(len(numbers(seeds, "test"))),
        DIFFERENCE: Bold(difference) if line.supported else difference,
        "bootstrap p": ", ".join(f"{p:.3f}" for p in numbers(seeds, "bootstrap_p")),
        "tokens/s": f"{statistics.mean(rates):,.0f}" if rates else "",
        "status": line.status,
        "published": published(seeds[0])[0],
    }


def _mean(values: list[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:.2f}" if values else "–"
    return f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}"


def difference_cell(line: Line) -> str:
    if (difference := line.difference) is None:
        return ""
    mean, margin = difference.mean, difference.margin
    interval = f"{mean - margin:+.2f} to {mean + margin:+.2f}" if margin else "no interval"
    pairs = "" if line.all_paired else f"; {difference.pairs} shared seed{'s' * (difference.pairs > 1)}"
    collapse = "; against a collapsed run" if any(row.status == COLLAPSED for row in line.baseline) else ""
    return f"{mean:+.2f} ({interval}{pairs}{collapse})".replace("-", "−")
