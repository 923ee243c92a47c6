"""IMDB reviews (Maas et al., 2011), or any texts with a label each, as JSON Lines."""

import json
import re
import tarfile
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import regex

from ..errors import UserError
from .corpus import Corpus, Layout, Part, one_file_each
from .download import Download
from .folder import Folder
from .labelled import STRAIGHT_QUOTES, Example
from .text import read_lines

ARCHIVE = "aclImdb_v1.tar"
HOLD_OUT_EVERY = 10
# Scripts without spaces go by character. A lone surrogate, which JSON can spell, is no character.
LETTER = r"[[\p{L}\p{N}\p{M}_]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"
WORD = regex.compile(rf"(?V1){LETTER}+(?:'{LETTER}+)?|[^\s\x1c-\x1f\p{{Cs}}]")


def example(text: str, label: str) -> Example:
    """Words in lower case, with each other character that is no space as a word of its own."""
    plain = re.sub(r"<br\s*/?>", " ", unicodedata.normalize("NFC", text).lower().translate(STRAIGHT_QUOTES))
    return Example(" ".join(WORD.findall(plain)) or "<unk>", "_".join(label.split()))


def read_json_lines(path: Path) -> Iterator[Example]:
    for number, line in enumerate(read_lines(path), 1):
        if not line:
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(f"Line {number:,} of {path} is not JSON: {getattr(error, 'msg', error)}.") from None
        text, label = (record.get(key) if isinstance(record, dict) else None for key in ("text", "label"))
        label = int(label) if isinstance(label, float) and label.is_integer() else label
        if not (isinstance(text, str) and isinstance(label, (str, int)) and re.search(r"\S", str(label))):
            raise UserError(f'Line {number:,} of {path} needs a "text", and a "label" that is a name or whole number.')
        yield example(text, str(label))


def read_archive(split: str, path: Path) -> Iterator[Example]:
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                label = re.search(rf"(?:^|/){split}/(pos|neg)/[^./][^/]*\.txt$", member.name)
                if label and member.isfile() and (file := archive.extractfile(member)):
                    yield example(file.read().decode(), label[1])
    except (tarfile.TarError, EOFError, OSError, zlib.error, UnicodeDecodeError) as error:
        raise UserError(f"{path} is damaged ({str(error).splitlines()[0]}). Fetch it again.") from None


def read_review(path: Path) -> Iterator[Example]:
    yield example(" ".join(read_lines(path)), path.parent.name)


def locate(folder: Folder, languages: tuple[str, ...]) -> Layout:
    unpacked = [path.parents[1] for depth in ("", "*/") for path in folder.root.glob(f"{depth}train/pos")]
    nearest = folder.nearest("train.jsonl", ARCHIVE)
    if folder.chosen or (
        nearest != ARCHIVE and (not unpacked or (nearest and folder.find(nearest).parent == folder.root))
    ):
        layout = one_file_each(folder.split_files(["{split}.jsonl"], optional="valid"), read_json_lines)
        return replace(layout, hold_out_every=HOLD_OUT_EVERY)

    def parts(split: str) -> list[Part]:
        if ARCHIVE in folder:
            return [Part((folder.find(ARCHIVE),), partial(read_archive, split))]
        files = sorted(path for label in ("neg", "pos") for path in unpacked[0].glob(f"{split}/{label}/[!.]*.txt"))
        if not files:
            raise UserError(f"{unpacked[0] / split} has no reviews in pos/ or neg/.")
        return [Part(tuple(files), read_review)]

    return Layout(parts("train"), [], parts("test"), hold_out_every=HOLD_OUT_EVERY)


IMDB = Corpus(
    "imdb",
    "classification",
    metrics=("accuracy",),
    locate=locate,
    downloads=(
        Download(
            f"https://ai.stanford.edu/~amaas/data/sentiment/{ARCHIVE}.gz",
            "sha256:c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe",
        ),
    ),
    complete_lines=25_000,
)
