"""Tables as Markdown, LaTeX and CSV. In each, what a user typed stays text."""

import re
import statistics
from collections.abc import Callable
from typing import Any

from tabulate import tabulate

from ..files import csv_text
from ..results.lines import Line
from ..results.result import numbers
from .published import published
from .tables import Bold, Table, chosen_cell

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would belong to the line break before it
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
    "†": r"\dag{}",
}


def markdown(table: Table) -> str:
    notes = "\n".join(map(_markdown_text, table.notes))
    return "\n\n".join(filter(None, [_markdown_text(table.title), markdown_body(table.header, table.cells), notes]))


def markdown_body(header: list[str], cells: list[list[str]]) -> str:
    header, *cells = _rows([header, *cells], lambda cell: _markdown_text(cell, also="|"), "**{}**")
    return tabulate(cells, header, "github", disable_numparse=True)


def _markdown_text(cell: str, also: str = "") -> str:
    markup = rf"[\\`*<\[&~${also}]|(?<![^\W_])_|_(?![^\W_])|^[#>]"  # inside a word, _ is no markup
    return re.sub(markup, r"\\\g<0>", " ".join(cell.split()))


def latex(table: Table) -> str:
    def text(cell: str) -> str:
        return " ".join(cell.split()).translate(str.maketrans(LATEX))

    header, *cells = (" & ".join(row) + r" \\" for row in _rows([table.header, *table.cells], text, r"\textbf{{{}}}"))
    return "\n".join(
        [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{text(' '.join([f'{table.title}.', *table.notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
            *(r"\toprule", header, r"\midrule", *cells, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    )


def _rows(rows: list[list[str]], text: Callable[[str], str], bold: str) -> list[list[str]]:
    return [[bold.format(text(cell)) if isinstance(cell, Bold) else text(cell) for cell in row] for row in rows]


def spreadsheet(tables: list[Table]) -> str:
    """All tables as one, with a column for each number."""
    lines = [_values(line, table.baseline) for table in tables for line in table.lines]
    return csv_text([{name: _inert(value) for name, value in line.items()} for line in lines])


def _values(line: Line, baseline: str) -> dict[str, Any]:
    first, difference = line.seeds[0], line.difference
    values = {column: getattr(first, column) for column in ("corpus", "scale", "metric", "norm")}
    values["setting"] = " ".join(f"{key}={value}" for key, value in line.setting.items())
    for column in ("valid", "test", "second_test", "tokens_per_second"):
        found = numbers(line.seeds, column)
        values[f"{column}_mean"] = statistics.mean(found) if found else None
        values[f"{column}_sd"] = statistics.stdev(found) if len(found) > 1 else None
    mean, margin = (difference.mean, difference.margin) if difference else (None, None)
    low, high = (mean - margin, mean + margin) if mean is not None and margin else (None, None)
    return values | {
        "seeds": len(numbers(line.seeds, "test")),
        "paired_seeds": difference and difference.pairs,
        f"test_minus_{baseline}": mean,
        "interval_low": low,
        "interval_high": high,
        "p": difference and difference.p,
        "supported": line.supported,
        "bootstrap_p": " ".join(f"{p:.3f}" for p in numbers(line.seeds, "bootstrap_p") if not line.tuning),
        "status": line.status,
        "published": published(first)[0],
        "signature": next((row.signature for row in line.seeds if row.signature), None),
        "model": line.version,
        "data_hash": first.data_hash,
        "chosen": line.tuning and chosen_cell(line.tuning),
        "detectable": difference and difference.detectable,
        "verdict": line.verdict,
    }


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, float):
        return round(value, 4)
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value
