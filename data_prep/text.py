"""Read text files as people really save them."""

import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import fsspec

from ..errors import UserError

MAX_LINE_BYTES = 2**20


def read_lines(path: Path) -> Iterator[str]:
    """Any run of white space becomes one space."""
    return (" ".join(line.split()) for line in read_spaced_lines(path))


def read_spaced_lines(path: Path) -> Iterator[str]:
    """UTF-8, plain or compressed."""
    try:
        file = fsspec.filesystem("file").open(str(path), "rb", compression="infer")
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error}.") from None
    with file:
        yield from decoded_lines(file, path)


def decoded_lines(file: BinaryIO, name: object) -> Iterator[str]:
    """Only a line feed ends a line."""
    number = 0
    try:
        while line := file.readline(MAX_LINE_BYTES + 1):
            number += 1
            if number == 1 and b"\0" in line:
                raise UserError(f"{name} is not UTF-8 text: line 1 has a zero byte, as UTF-16 does.")
            if number == 1 and not line.endswith(b"\n") and b"\r" in line.strip():
                raise UserError(f"{name} ends its lines with carriage returns alone: save it with line feeds.")
            if len(line) > MAX_LINE_BYTES:
                raise UserError(f"Line {number:,} of {name} is longer than the limit of {MAX_LINE_BYTES:,} bytes.")
            yield cleaned(line.decode())
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        raise UserError(f"{name} is not UTF-8 text: line {number:,} has the byte 0x{byte:02x}.") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"{name} cannot be read past line {number:,}: {error}.") from None


def cleaned(text: str) -> str:
    return unicodedata.normalize("NFC", text.lstrip("\ufeff").replace("\0", " "))


def read_segments(path: Path) -> Iterator[str]:
    """The sentences of an mteval XML or SGML file. These are not well formed, so no parser takes them."""
    for line in read_lines(path):
        if segment := re.search(r"<seg id=[^>]*>(.*?)</seg>", line):
            yield segment[1].strip()
