"""Fill in the tables of the README and docs from the CSV files in results/: `python docs/tables.py`.

A table stands between `<!-- table FILE PATTERN -->` and `<!-- end -->`, and shows the rows that match PATTERN.
As FILE, `tid` sums up the same rows of runs.csv another way.
"""

import re
import statistics
from pathlib import Path

from tabulate import tabulate

from powernorm_fairseq.benchmarks import suite
from powernorm_fairseq.experiments import records, table_formats, tables
from powernorm_fairseq.experiments.metrics import METRICS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "results" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def render(name: str, pattern: str) -> str:
    path = ROOT / "results" / ("runs.csv" if name == "tid" else name)
    if name.startswith("bench"):
        return suite.markdown([row for row in suite.read_records(path) if re.search(pattern, row["work"])])
    rows = [row for row in records.read_csv(path) if re.search(pattern, f"{row['command']} on {row['hardware']}")]
    found = tables.tables(rows)
    return tid_table(found) if name == "tid" else "\n\n".join(map(table_formats.markdown, found))


def tid_table(found: list[tables.Table]) -> str:
    """BN's and RBN's TID, beside how much worse than LN they are: in errors, 100 − F1 or perplexity."""

    def mean(rows: list[records.Row], column: str) -> float:
        return statistics.mean(records.numbers(rows, column))

    cells = []
    for line in (line for table in found for line in table.lines if line.norm in ("bn", "rbn")):
        first, baseline, difference = line.seeds[0], mean(line.baseline, "test"), line.difference
        percent = 100 / baseline if METRICS[first["metric"]].lower_is_better else -100 / (100 - baseline)
        tids = (f"{mean(line.seeds, column):.3f}" for column in ("tid_mean", "tid_std"))
        margin = f" ± {abs(difference.margin * percent):.1f}" if difference.margin else ""
        cells.append([first["corpus"], line.norm, *tids, f"{difference.mean * percent:+.1f}{margin}".replace("-", "−")])
    header = ["corpus", "norm", "TID of μ", "TID of σ", "worse than LN by (%, 95% interval)"]
    return tabulate(cells, header, "github", disable_numparse=True)


def filled(page: str) -> str:
    marked = r"(<!-- table (\S+) (.+?) -->\n).*?(<!-- end -->)"
    return re.sub(marked, lambda m: f"{m[1]}{render(m[2], m[3])}\n{m[4]}", page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
