"""Fill in the tables of the README and docs from the files in results/: `python docs/tables.py [OUT ...]`.

The runs in each OUT, a folder that `powernorm run` wrote, are first added to results/, and its figure is drawn anew.
A table stands between `<!-- table KIND PATTERN -->` and `<!-- end -->`. KIND is one of these:

    scores           the mean scores of the runs whose "COMMAND on HARDWARE" matches PATTERN
    checks           the same for checks.csv, whose runs show that a recipe works and bear on no claim
    study            their whole table, as `powernorm run` prints it; PATTERN ends in " baseline=NORM margin=X"
    question         the contrasts of the question PATTERN in contrasts.yaml
    trials           the validation score of each value that was tried for the key PATTERN, with the chosen one in bold
    bench_*.csv      the rows whose "WORK: OURS against PEER on HARDWARE" matches PATTERN
    any other file   its columns that PATTERN names
"""

import logging
import re
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib.style
import yaml

from powernorm_fairseq.benchmarks.suite import read_records
from powernorm_fairseq.experiments.search.seeds import seeds_needed
from powernorm_fairseq.report import style
from powernorm_fairseq.report.collect import collect, designs
from powernorm_fairseq.report.contrasts import contrast_cells, contrasts, differences_plot
from powernorm_fairseq.report.table_formats import markdown, markdown_body
from powernorm_fairseq.report.tables import Bold, tables
from powernorm_fairseq.results import design, runs_csv
from powernorm_fairseq.results.lines import Line
from powernorm_fairseq.results.metrics import METRICS
from powernorm_fairseq.results.result import Result, grouped

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
PAGES = [ROOT / "README.md", RESULTS / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FIRST_SEEDS, MAX_SEEDS = [1, 2, 3, 4, 5], 8  # as contrasts.yaml says
PLAN = yaml.safe_load((RESULTS / "contrasts.yaml").read_text(encoding="utf-8"))


def runs(pattern: str, name: str = runs_csv.NAME) -> list[Result]:
    """They shared their machines, so their rates would mislead."""
    rows = (row for row in runs_csv.read(RESULTS / name) if re.search(pattern, f"{row.command} on {row.hardware}"))
    return [replace(row, tokens_per_second=None) for row in rows]


def scores(rows: list[Result]) -> str:
    """Without differences, which the questions' tables have, or commits, which runs.csv has."""
    found, left_out = [], "test −|detectable|verdict|published|commit"
    for table in tables(rows):
        kept = [n for n, name in enumerate(table.header) if not re.match(left_out, name)]
        header, *cells = ([row[n] for n in kept] for row in (table.header, *table.cells))
        found.append(markdown(table._replace(header=header, cells=cells, notes=[])))
    return "\n\n".join(found)


def study(pattern: str) -> str:
    pattern, baseline, margin = re.split(" baseline=| margin=", pattern)
    (table,) = tables(runs(pattern), replace(design.read([RESULTS]), baseline=baseline, margin=float(margin)))
    return markdown(table)


def as_planned(group: list[Line]) -> list[Line]:
    """Over the seeds that all have, and that the committed margin asks for. Another command may have run more."""
    margin = PLAN["margins"][group[0].seeds[0].metric]
    group = [replace(line, margin=margin, stages=design.Stages(margin, FIRST_SEEDS)) for line in group]
    needed = seeds_needed([with_seeds(line, set(FIRST_SEEDS)) for line in group], margin, MAX_SEEDS)
    seeds = {*FIRST_SEEDS, *range(1, needed + 1)}.intersection(*({row.seed for row in line.seeds} for line in group))
    return [with_seeds(line, seeds) for line in group]


def with_seeds(line: Line, seeds: set[int]) -> Line:
    own, baseline = ([row for row in rows if row.seed in seeds] for rows in (line.seeds, line.baseline))
    return replace(line, seeds=own, baseline=baseline)


def answers(name: str) -> list[Line]:
    """A question's contrasts, on every corpus that has them. Of one that other hardware repeats, the first runs."""
    question = PLAN["questions"][name]
    pairs, changes = [tuple(pair.split(" - ")) for pair in question["pairs"]], set(question.get("with", ()))

    def is_asked(line: Line) -> bool:
        changed = line.seeds[0].settings.keys() - (line.tuning.keys if line.tuning else ())
        fits = changed <= changes and bool(changed) == bool(changes)
        return fits and bool(line.tuning) == question.get("tuned", False) and any(line.norm in pair for pair in pairs)

    lines = []
    for table in tables(runs(f"scale={question.get('scale', 'cpu')}"), design.read([RESULTS])):
        for group in grouped(filter(is_asked, table.lines), lambda line: line.comparison):
            for line in as_planned(group):
                shown = {key: value for key, value in line.setting.items() if key in changes or value == "tuned"}
                lines.append(replace(line, setting=shown))
    return contrasts(lines, pairs)


def trials(key: str) -> str:
    about = {row.comparison: [f"{row.recipe}, {METRICS[row.metric].title}", row.precision] for row in runs("")}
    searches = [tuning for tuning in design.read([RESULTS]).tunings if key in tuning.chosen]
    values = sorted({trial.values[key] for tuning in searches for trial in tuning.along(key)})
    rows = []
    for tuning in searches:
        found = {t.values[key]: "diverged" if t.valid is None else f"{t.valid:.2f}" for t in tuning.along(key)}
        found[tuning.chosen[key]] = Bold(found[tuning.chosen[key]])
        rows.append([*about[tuning.shared], tuning.norm, *(found.get(value, "") for value in values)])
    return markdown_body(["validation set", "precision", "norm", *(f"{value:g}" for value in values)], rows)


def listed(rows: list[dict[str, str]], columns: list[str]) -> str:
    columns = [column for column in columns if any(row[column] for row in rows)]
    return markdown_body(columns, [[row[column] for column in columns] for row in rows]) if rows else ""


def render(kind: str, pattern: str) -> str:
    if kind in ("scores", "checks"):
        return scores(runs(pattern, "checks.csv" if kind == "checks" else runs_csv.NAME))
    if kind == "study":
        return study(pattern)
    if kind == "trials":
        return trials(pattern)
    if kind == "question":
        rows = [contrast_cells(line) for line in answers(pattern)]
        return listed(rows, list(rows[0]) if rows else [])
    rows = read_records(RESULTS / kind)
    if not kind.startswith("bench_"):
        return listed(rows, pattern.split())
    rows = [row for row in rows if re.search(pattern, "{work}: {ours} against {peer} on {hardware}".format_map(row))]
    rows = [row | {"ratio": f"{row['speedup']}×", "commit": row["commit"][:7]} for row in rows]
    return listed(rows, ["work", "ours", "peer", "ratio", "commit", "note"])


def filled(page: str) -> str:
    marked = r"(<!-- table (\S+) (.+?) -->\n).*?(<!-- end -->)"
    return re.sub(marked, lambda m: f"{m[1]}{render(m[2], m[3])}\n{m[4]}", page, flags=re.DOTALL)


def publish(outs: list[Path]) -> None:
    runs_csv.add(RESULTS / runs_csv.NAME, [row for row in collect(outs) if row.is_final])
    design.add(RESULTS, replace(designs(outs), baseline=None))
    lines = [line for name in PLAN["questions"] for line in answers(name) if line.baseline[0].norm == design.BASELINE]
    # A tuned contrast may be of the very runs that the shared one has.
    lines = [same[0] for same in grouped(lines, lambda line: (*(row.run for row in line.seeds + line.baseline),))]
    with matplotlib.style.context(style.SETTINGS, after_reset=True):
        for plot in differences_plot(lines, style.styles(line.norm for line in lines)):
            plot.figure.savefig(RESULTS / "figures" / "differences.png")


if __name__ == "__main__":
    logging.disable(logging.INFO)  # importing fairseq has turned every library's messages on
    if sys.argv[1:]:
        publish([*map(Path, sys.argv[1:])])
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
