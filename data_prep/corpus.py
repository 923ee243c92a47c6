"""How a corpus is described."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .download import Download
from .folder import Folder
from .moses import Moses
from .text import read_lines

SPLITS = ("train", "valid", "test")
MAX_SENTENCE_TOKENS = 1024  # fairseq's default number of positions


@dataclass(frozen=True)
class DataOptions:
    raw: str | None  # a folder, "synthetic", or None to download
    downloads: Path
    languages: tuple[str, ...] = ()
    subwords: int | None = None  # None keeps whole words
    train_lines: int | None = None
    file_names: dict[str, str] = field(default_factory=dict)  # the user's own, by split


@dataclass(frozen=True)
class Part:
    """A source and its target, with the same number of lines; one file of a language model's; or labelled files."""

    files: tuple[Path, ...]
    read: Callable[[Path], Iterator[Any]] = read_lines


@dataclass(frozen=True)
class Layout:
    """Where a folder keeps each split."""

    train: list[Part]
    valid: list[Part]
    test: list[Part]
    moses: Moses | None = None  # None: take the text as it is
    hold_out_every: int = 0  # every so many training pairs go to validation

    def files(self) -> dict[str, list[Path]]:
        return {split: [path for part in getattr(self, split) for path in part.files] for split in SPLITS}


@dataclass(frozen=True)
class Corpus:
    name: str
    kind: str  # a key of kinds.KINDS
    metrics: tuple[str, ...]  # the first is the main one
    locate: Callable[[Folder, tuple[str, ...]], Layout]  # is given the languages
    languages: tuple[str, ...] = ()  # source and target
    downloads: tuple[Download, ...] = ()
    complete_lines: int = 0  # a training set with fewer, dropped ones included, is labelled a subset
    moses: Moses | None = None  # how its text is tokenized, by us or before; it then has escapes such as &apos;s
    max_words: int = 250  # longer training pairs are dropped
    max_ratio: float = float("inf")  # and so are those with one side this many times as long as the other


def one_file_each(files: dict[str, tuple[Path, ...]], read: Callable[[Path], Iterator[Any]] = read_lines) -> Layout:
    """The layout of what `Folder.split_files` has found."""
    train, valid, test = ([Part(files[split], read)] if split in files else [] for split in SPLITS)
    return Layout(train, valid, test)
