"""Fill in the tables of the README and docs from the CSV files in results/: `python docs/tables.py`.

A table stands between `<!-- table FILE PATTERN -->` and `<!-- end -->`, and shows the rows that match PATTERN.
"""

import re
from pathlib import Path

from powernorm_fairseq.benchmarks import suite
from powernorm_fairseq.experiments import records, table_formats, tables

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "results" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def render(name: str, pattern: str) -> str:
    path = ROOT / "results" / name
    if name.startswith("bench"):
        return suite.markdown([row for row in suite.read_records(path) if re.search(pattern, row["work"])])
    rows = [row for row in records.read_csv(path) if re.search(pattern, f"{row['command']} on {row['hardware']}")]
    return "\n\n".join(table_formats.markdown(table) for table in tables.tables(rows))


def filled(page: str) -> str:
    marked = r"(<!-- table (\S+) (.+?) -->\n).*?(<!-- end -->)"
    return re.sub(marked, lambda m: f"{m[1]}{render(m[2], m[3])}\n{m[4]}", page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
