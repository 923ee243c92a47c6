"""Stored files. An interruption leaves the old one or the new one, never part of either."""

import contextlib
import csv
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .errors import UserError

RECORD_FORMAT = 1  # of result.json, model.json and scores.json


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` if all goes well."""
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_record(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": RECORD_FORMAT, **content}, indent=1))


def read_record(path: Path, needed: str) -> dict[str, Any] | None:
    """None if there is no such file."""
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if content["format"] > RECORD_FORMAT:
            raise UserError(f"{path} has format {content['format']}, from a newer release than this one.")
        content[needed].keys()
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged: delete it, and it will be made again.") from None
    return content


def csv_text(rows: list[dict[str, Any]]) -> str:
    """With a header of every column that a row has."""
    text, columns = io.StringIO(), dict.fromkeys(column for row in rows for column in row)
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
