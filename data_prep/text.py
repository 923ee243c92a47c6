"""Find and read text files as people really save them."""

import lzma
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import fsspec

from ..errors import UserError

MAX_LINE_BYTES = 2**20


def read_lines(path: Path) -> Iterator[str]:
    """UTF-8, plain or compressed. Only a line feed ends a line; any other white space becomes one space."""
    number = 0
    try:
        with fsspec.filesystem("file").open(str(path), "rb", compression="infer") as file:
            while line := file.readline(MAX_LINE_BYTES + 1):
                number += 1
                if number == 1 and b"\0" in line:
                    raise UserError(f"{path} is not UTF-8 text: line 1 has a zero byte, as UTF-16 does.")
                if number == 1 and not line.endswith(b"\n") and b"\r" in line.strip():
                    raise UserError(f"{path} ends its lines with carriage returns alone: save it with line feeds.")
                if len(line) > MAX_LINE_BYTES:
                    raise UserError(f"Line {number:,} of {path} is longer than the limit of {MAX_LINE_BYTES:,} bytes.")
                text = line.decode().lstrip("\ufeff").replace("\0", " ")
                yield " ".join(unicodedata.normalize("NFC", text).split())
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        raise UserError(f"{path} is not UTF-8 text: line {number:,} has the byte 0x{byte:02x}.") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"{path} cannot be read past line {number:,}: {error}.") from None


def read_segments(path: Path) -> Iterator[str]:
    """The sentences of an mteval XML or SGML file. These are not well formed, so no parser takes them."""
    for line in read_lines(path):
        if segment := re.search(r"<seg id=[^>]*>(.*?)</seg>", line):
            yield segment[1].strip()


class Folder:
    """Files by name, wherever they lie below a folder and whether compressed or not."""

    MAX_DEPTH = 3

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise UserError(f"raw={root} is not a folder.")
        self.root = root
        self.files: dict[str, list[Path]] = {}
        for depth in range(self.MAX_DEPTH, 0, -1):  # so that the nearest wins
            found = defaultdict(list)
            for path in sorted(root.glob("/".join("*" * depth))):
                if path.is_file():
                    found[re.sub(r"\.(gz|xz|bz2)$", "", path.name)].append(path)
            self.files.update(found)

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def find(self, *names: str) -> Path:
        """The file with the first of these names that there is."""
        for name in names:
            if paths := self.files.get(name):
                if len(paths) > 1:
                    raise UserError(f"Both {paths[0]} and {paths[1]} could be {name}: point raw= at a folder with one.")
                return paths[0]
        raise UserError(f"{self.root} has no {' or '.join(names)}.")
