"""`runs.csv`: a row for each run on each kind of hardware. Whatever else a user has put into it stays as it is."""

import csv
import functools
import io
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ..errors import UserError
from ..files import write_text
from .result import COLUMNS, FAILED, NEEDED, UNFINISHED, Result

NAME = "runs.csv"
TELLING = {"run", "norm", "test"}  # the header is the first row that has these


@dataclass
class Sheet:
    """Cells by position, since headings may be blank or repeated. Of a repeated one, the first is ours."""

    above: list[list[str]]
    header: list[str]
    rows: list[list[str]]

    @property
    def columns(self) -> list[str]:
        return _columns(tuple(self.header))

    def named(self, row: list[str]) -> dict[str, str]:
        cells = itertools.zip_longest(self.columns, row[: len(self.header)], fillvalue="")
        return dict(reversed(list(cells)))

    def runs(self) -> list[list[str]]:
        """A row that fills fewer than half of the columns that every run has is a note."""
        ours = [column for column in NEEDED if column in self.columns]
        filled = ([bool(cells[column].strip()) for column in ours] for cells in map(self.named, self.rows))
        return [
            row for row, has in zip(self.rows, filled, strict=True) if 2 * sum(has) > len(has) and row != self.header
        ]

    def write(self, path: Path) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*self.above, self.header, *self.rows])
        write_text(path, text.getvalue())


@functools.lru_cache(8)
def _columns(header: tuple[str, ...]) -> list[str]:
    """A heading that has been retyped, as "Train seconds", is still ours, unless ours is there too."""
    names = [heading.strip() for heading in header]
    plain = [re.sub(r"[\s-]+", "_", name.lower()) for name in names]
    return [name if ours in names else ours for name, ours in zip(names, plain, strict=True)]


def read_sheet(path: Path) -> Sheet:
    """Also as a spreadsheet saves it: with a byte-order mark, CRLF, semicolons or tabs."""
    try:
        text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as “CSV UTF-8”.") from None
    if not text.strip():
        return Sheet([], [], [])
    for delimiter in ",;\t":
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise UserError(f"{path} cannot be read as CSV ({error}): mend it, or move it away.") from None
        for number, row in enumerate(rows):
            if TELLING.issubset(_columns(tuple(row))):
                return Sheet(rows[:number], row, rows[number + 1 :])
    raise UserError(f"{path} has no header with the columns run, norm and test: mend it, or move it away.")


def read(path: Path) -> list[Result]:
    sheet = read_sheet(path)
    return [Result.from_cells(sheet.named(row), path) for row in sheet.runs()]


def add(path: Path, results: list[Result]) -> None:
    """Add these runs' rows, or bring them up to date."""
    with FileLock(path.with_name(".runs.lock")):
        sheet = read_sheet(path)
        width = max(map(len, [sheet.header, *sheet.rows]))
        names = [*sheet.columns, *[""] * (width - len(sheet.header))]
        names += [column for column in COLUMNS if column not in names]
        by_run: dict[str, list[list[str]]] = {}
        for row in sheet.runs():
            by_run.setdefault(sheet.named(row)["run"].strip(), []).append(row)
        sheet.header += names[len(sheet.header) :]
        for result in results:
            earlier = by_run.setdefault(result.run, [])
            own = next((row for row in earlier if _is_replaced(sheet.named(row), result)), [])
            if not own:
                earlier.append(own)
                sheet.rows.append(own)
            own += [""] * (len(names) - len(own))
            for column, value in result.cells().items():
                own[names.index(column)] = "" if value is None else str(value)
        sheet.write(path)


def arrange(path: Path, runs: list[str]) -> None:
    """Put these runs' rows into this order among themselves, whichever of them finished first."""
    with FileLock(path.with_name(".runs.lock")):
        sheet, rank = read_sheet(path), {run: number for number, run in enumerate(runs)}
        rows = [row for row in sheet.runs() if sheet.named(row)["run"] in rank]
        ordered = [list(row) for row in sorted(rows, key=lambda row: rank[sheet.named(row)["run"]])]
        for row, cells in zip(rows, ordered, strict=True):
            row[:] = cells
        sheet.write(path)


def _is_replaced(cells: dict[str, str], result: Result) -> bool:
    """A finished run from other hardware is another result, though it has the same name."""
    return cells["hardware"].strip() in ("", result.hardware) or cells["status"].strip() in (FAILED, UNFINISHED)
