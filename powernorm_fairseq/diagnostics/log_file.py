"""`diagnostics.csv`: a value to a line. Format 1 is this header."""

import csv
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError

NAME = "diagnostics.csv"


class Record(NamedTuple):
    update: int
    layer: str
    measure: str
    rank: int | None  # of a singular value
    value: float


HEADER = ",".join(Record._fields)


def rewind(path: Path, update: int) -> None:
    """Make the file end at `update`, where training goes on. A kill may have left later records, or half a line."""
    if update == 0 and path.exists():  # another training began in this folder
        shutil.copyfile(path, path.with_suffix(f".{path.stat().st_mtime_ns}.csv"))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab+") as file:
        file.seek(0)
        kept = 0
        for line in file:
            first = line.partition(b",")[0]
            if not line.endswith(b"\n") or (first.isdigit() and int(first) > update):
                break
            kept += len(line)
        file.truncate(kept)
        if not kept:
            file.write(f"{HEADER}\n".encode())


def append(path: Path, records: Iterable[Record]) -> None:
    with path.open("a", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows((*record[:-1], f"{record.value:.5g}") for record in records)


def read(path: Path) -> Iterator[Record]:
    """Nothing if there is no such file. A last line without its end is one that is being written."""
    if not path.exists():
        return
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = csv.reader(line for line in file if line.endswith("\n"))
        try:
            if ",".join(next(lines, Record._fields)) != HEADER:
                raise ValueError
            for update, layer, measure, rank, value in filter(any, lines):
                yield Record(int(update), layer, measure, int(rank) if rank else None, float(value))
        except (ValueError, csv.Error):
            raise UserError(f"Line {lines.line_num:,} of {path} is not {HEADER}: mend it, or move it away.") from None
