"""Fill in the tables of the README and docs from the CSV files in results/: `python docs/tables.py [OUT ...]`.

The runs in each OUT, a folder that `powernorm run` wrote, are first added to results/runs.csv.
A table stands between `<!-- table KIND PATTERN -->` and `<!-- end -->`, and shows the rows that match PATTERN.
KIND is a benchmark's file, or one of the ways to sum up runs.csv that SUMMARIES lists. PATTERN is searched for in a
benchmark's "WORK: OURS against PEER on HARDWARE", or in
a run's "COMMAND on HARDWARE at COMMIT".
"""

import re
import statistics
import sys
from dataclasses import replace
from pathlib import Path

from scipy import special
from tabulate import tabulate

from powernorm_fairseq.benchmarks import suite
from powernorm_fairseq.report import table_formats
from powernorm_fairseq.report.collect import collect
from powernorm_fairseq.report.tables import Table, difference_cell, tables
from powernorm_fairseq.results import evidence, result, runs_csv
from powernorm_fairseq.results.lines import Line
from powernorm_fairseq.results.lines import judge as mark_supported
from powernorm_fairseq.results.metrics import METRICS

ROOT = Path(__file__).parents[1]
RUNS = ROOT / "results" / "runs.csv"
CHECKS = RUNS.with_name("checks.csv")  # runs that show that a recipe works, and bear on no claim
PAGES = [ROOT / "README.md", ROOT / "results" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# The pairs of norms that the claims turn on.
CONTRASTS = [
    ("bn", "ln"),
    ("pn_v", "bn_scaled"),
    ("pn", "pn_v"),
    ("pn", "ln"),
    ("rbn", "bn"),
    ("rms", "ln"),
    ("bn_scaled", "bn"),
    ("pn", "bn_scaled"),
]
POWER = 0.8
BENCHMARK_TEXT = "{work}: {ours} against {peer} on {hardware}"
RUN_TEXT = "{command} on {hardware} at {commit}"


def scores(found: list[Table]) -> str:
    return "\n\n".join(map(table_formats.markdown, found))


def contrasts(found: list[Table]) -> str:
    """Each pair of norms in each comparison whose seeds give an interval. Holm corrects within a pair."""
    seeds = {(line.seeds[0].comparison, line.norm): line.seeds for table in found for line in table.lines}
    cells = []
    for norm, other in CONTRASTS:
        lines = [Line(ours, seeds.get((key, other), []), {}) for (key, name), ours in seeds.items() if name == norm]
        lines = [line for line in lines if line.difference and line.difference.margin]
        mark_supported(lines)
        for line in lines:
            first, difference, cell = line.seeds[0], line.difference, difference_cell(line)
            metric = METRICS[first.metric]
            ahead = norm if (difference.mean < 0) == metric.lower_is_better else other
            cell = f"**{cell}**" if line.supported else cell
            corpus = f"{first.recipe}, {metric.title}"
            cells.append([f"{norm} − {other}", corpus, cell, ahead, f"{detectable(difference):.2f}"])
    header = ["norms", "test set", "difference (95% interval)", "ahead", "detectable"]
    return tabulate(cells, header, "github", disable_numparse=True)


def detectable(difference: evidence.Difference) -> float:
    """The smallest true difference that a paired t-test finds with probability POWER, at this spread of seeds."""
    critical = special.stdtrit(difference.pairs - 1, 1 - evidence.LEVEL / 2)
    return special.nctdtrinc(difference.pairs - 1, 1 - POWER, critical) * difference.margin / critical


def change(line: Line) -> str:
    """The first key that was given. The others, if any, are there to fit the recipe to it."""
    given = line.seeds[0].settings.items()
    return next((f"`{key}={value}`" for key, value in given if key != "model.autocast"), "none")


def changes(found: list[Table]) -> str:
    """Single seeds' test scores: a row for each change to a recipe, and a column for each norm."""
    rows: dict[str, dict[str, str]] = {}
    for line in (line for table in found for line in table.lines):
        (run,) = line.seeds
        cell = f"{run.test:.2f}" if run.status == result.OK else run.status
        if line.difference:
            cell += f" ({line.difference.mean:+.2f})".replace("-", "−")
        rows.setdefault(run.comparison, {"change": change(line)})[line.norm] = cell
    return tabulate(rows.values(), "keys", "github", disable_numparse=True)


def tid(found: list[Table]) -> str:
    """Each norm's TID, beside how much worse than LN it is: in perplexity, BLEU, errors or 100 − F1."""

    def mean(rows: list[result.Result], column: str) -> float:
        return statistics.mean(result.numbers(rows, column))

    cells = []
    for line in (line for table in found for line in table.lines if line.norm != "ln"):
        first, baseline, difference = line.seeds[0], mean(line.baseline, "test"), line.difference
        whole = 100 - baseline if first.metric in ("accuracy", "entity_f1") else baseline
        percent = 100 / whole * (1 if METRICS[first.metric].lower_is_better else -1)
        tids = (f"{mean(line.seeds, column):.3f}" for column in ("tid_mean", "tid_std", "tid_power"))
        margin = f" ± {abs(difference.margin * percent):.1f}" if difference.margin else " (one seed)"
        corpus = f"{first.recipe}, {change(line)}".removesuffix(", none")
        cells.append([corpus, line.norm, *tids, f"{difference.mean * percent:+.1f}{margin}".replace("-", "−")])
    header = ["corpus", "norm", "TID of μ", "TID of σ", "TID of ψ", "worse than LN by (%, 95% interval)"]
    return tabulate(cells, header, "github", disable_numparse=True)


SUMMARIES = {"scores": scores, "checks": scores, "contrasts": contrasts, "changes": changes, "tid": tid}


def speed_ups(records: list[suite.Record]) -> str:
    """Without the rates and the memory, which the file has."""
    header = ["work", "ours", "peer", "ratio", "commit", "note"][: 6 if any(r["note"] for r in records) else 5]
    cells = [r | {"ratio": f"{r['speedup']}×", "commit": r["commit"][:7]} for r in records]
    return tabulate([[row[name] for name in header] for row in cells], header, "github", disable_numparse=True)


def render(kind: str, pattern: str) -> str:
    if kind not in SUMMARIES:
        rows = suite.read_records(RUNS.with_name(kind))
        return speed_ups([row for row in rows if re.search(pattern, BENCHMARK_TEXT.format_map(row))])
    rows = [
        row
        for row in runs_csv.read(CHECKS if kind == "checks" else RUNS)
        if re.search(pattern, RUN_TEXT.format_map(row.cells()))
    ]
    # The runs shared their machines, so their rates would mislead.
    return SUMMARIES[kind](tables([replace(row, tokens_per_second=None) for row in rows]))


def filled(page: str) -> str:
    marked = r"(<!-- table (\S+) (.+?) -->\n).*?(<!-- end -->)"
    return re.sub(marked, lambda m: f"{m[1]}{render(m[2], m[3])}\n{m[4]}", page, flags=re.DOTALL)


if __name__ == "__main__":
    runs_csv.add(RUNS, [row for row in collect([*map(Path, sys.argv[1:])]) if row.status != result.UNFINISHED])
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
