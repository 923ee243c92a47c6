"""Rows of runs, summed up as tables: one for each corpus and scale, with a line for each norm."""

import re
import statistics
from typing import Any, NamedTuple

from ..results.design import TOLERANCE, Design, Tuning
from ..results.lines import Line, lines_of
from ..results.metrics import METRICS
from ..results.result import COLLAPSED, Result, grouped, numbers
from .published import published

DIFFERENCE = "test − {baseline} (95% interval)"
NOTES = {
    "smoke": "Runs this short show that things work. Their scores say nothing about the norms.",
    "no baseline": "There are no runs of {baseline} to measure against. Name another norm with baseline=.",
    "seeds": "Scores are mean ± standard deviation over seeds.",
    "one seed": "One seed gives no interval, so its difference from {baseline} may be noise.",
    "interval": "Intervals are t-intervals on seed-paired differences. Bold: significant at 5% after Holm's correction "
    "for this table's comparisons, with the same seeds for both norms, and all ok.",
    "no bold": "No difference here meets that bar.",
    "stages": "Where margin= chose the number of seeds, the interval is Stein's, from the spread of the first seeds.",
    "detectable": "Detectable: the smallest true difference that so many seeds would show four times in five.",
    "tuned": "Tuned: each norm has the values that scored best on the validation set, in trials with another seed. It "
    f"tolerates the values that scored within {TOLERANCE:.0%} of that.",
    "at limit": "At the limit: the search stopped before it met a clearly worse value. A better one may lie beyond.",
    "bootstrap": "Bootstrap p: sacreBLEU's paired bootstrap against {baseline}, 1,000 resamples, for each seed. It "
    "covers the noise of the test set only, not that of training.",
}


class Bold(str):
    """A cell that the evidence supports."""


class Table(NamedTuple):
    name: str  # of the corpus and scale
    title: str
    header: list[str]
    cells: list[list[str]]
    notes: list[str]
    lines: list[Line]
    baseline: str


def tables(rows: list[Result], design: Design | None = None) -> list[Table]:
    """Corpora of one name, as users' own are, are told apart by their text."""
    found = []
    for namesakes in grouped(rows, lambda row: (row.corpus, row.scale, row.metric)):
        corpora = grouped(namesakes, _text_of)
        found += [_table(runs, design or Design(), _origin(runs[0]) if len(corpora) > 1 else "") for runs in corpora]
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


def _table(rows: list[Result], design: Design, origin: str) -> Table:
    lines, baseline = lines_of(rows, design), design.baseline_among(row.norm for row in rows)
    differences = [line.difference for line in lines]
    cells = [_cells(line, baseline.upper()) for line in lines]
    header = [
        name for name in dict.fromkeys(name for line in cells for name in line) if any(c.get(name) for c in cells)
    ]
    applies = {
        "smoke": rows[0].scale == "smoke",
        "no baseline": len({line.norm for line in lines}) > 1 and not any(line.baseline for line in lines),
        "seeds": any(len(numbers(line.seeds, "test")) > 1 for line in lines),
        "one seed": any(d and d.pairs == 1 for d in differences),
        "interval": any(d and d.margin for d in differences),
        "no bold": any(d and d.margin for d in differences) and not any(line.supported for line in lines),
        "stages": any(d and d.margin and d.freedom < d.pairs - 1 for d in differences),
        "detectable": "detectable" in header,
        "tuned": "chosen" in header,
        "at limit": any(line.tuning and line.tuning.at_limit for line in lines),
        "bootstrap": "bootstrap p" in header,
    }
    notes = [NOTES[name].format(baseline=baseline.upper()) for name, needed in applies.items() if needed]
    notes += sorted({note for line in lines for note in published(line.seeds[0])[1]})
    signatures = {each for row in rows for each in (row.signature, row.second_signature) if each}
    notes += [f"sacreBLEU signature: {signature}" for signature in sorted(signatures)]
    metric = METRICS[rows[0].metric]
    name = f"{rows[0].corpus}{origin}, {rows[0].scale} scale"
    title = f"{name}: {metric.title} ({'lower' if metric.lower_is_better else 'higher'} is better)"
    body = [[line.get(name, "") for name in header] for line in cells]
    return Table(name, title, header, body, notes, lines, baseline)


def _cells(line: Line, baseline: str) -> dict[str, Any]:
    seeds = line.seeds
    second = next((row.second_metric for row in seeds if row.second_metric), None)
    rates = numbers(seeds, "tokens_per_second")
    return {
        "norm": line.norm,
        **line.setting,
        "model": line.version,
        "chosen": chosen_cell(line.tuning) if line.tuning else "",
        "tolerates": _tolerated(line.tuning) if line.tuning else "",
        "valid": _mean(numbers(seeds, "valid")),
        "test": _mean(numbers(seeds, "test")),
        **({f"test {METRICS[second].title}": _mean(numbers(seeds, "second_test"))} if second else {}),
        "seeds": str(len(numbers(seeds, "test"))),
        DIFFERENCE.format(baseline=baseline): difference_cell(line),
        "detectable": "" if line.margin else detectable_cell(line),
        "bootstrap p": ", ".join(f"{p:.3f}" for p in numbers(seeds, "bootstrap_p") if not line.tuning),
        "tokens/s": f"{statistics.mean(rates):,.0f}" if rates else "",
        "status": line.status,
        "published": published(seeds[0])[0],
        "verdict": line.verdict,
    }


def chosen_cell(tuning: Tuning) -> str:
    if tuning.trials and all(trial.valid is None for trial in tuning.trials):
        return "none: every trial diverged"
    values = (f"{key}={value:g}" + " (at the limit)" * (key in tuning.at_limit) for key, value in tuning.chosen.items())
    return ", ".join(values) or "takes none"


def _tolerated(tuning: Tuning) -> str:
    ranges = filter(None, map(tuning.tolerated, tuning.chosen))
    ends = ([f"{r.low:g}{' or less' * r.open_below}", f"{r.high:g}{' or more' * r.open_above}"] for r in ranges)
    return ", ".join(f"only {low}" if low == high else f"{low} to {high}" for low, high in ends)


def detectable_cell(line: Line) -> str:
    return f"{smallest:.2f}" if (smallest := line.difference and line.difference.detectable) else ""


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
    text = f"{mean:+.2f} ({interval}{pairs}{collapse})".replace("-", "−")
    return Bold(text) if line.supported else text
