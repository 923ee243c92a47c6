"""How a corpus is described."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .download import Download
from .text import Folder, read_lines

SPLITS = ("train", "valid", "test")
MAX_SENTENCE_TOKENS = 1024  # fairseq's default number of positions


@dataclass(frozen=True)
class DataOptions:
    raw: str | None  # a folder, "synthetic", or None to download
    downloads: Path
    languages: tuple[str, ...] = ()
    subwords: int | None = None  # None keeps whole words
    train_lines: int | None = None


@dataclass(frozen=True)
class Part:
    """A source and its target, with the same number of lines; one file of a language model's; or labelled files."""

    files: tuple[Path, ...]
    read: Callable[[Path], Iterator[Any]] = read_lines


@dataclass(frozen=True)
class Moses:
    lowercase: bool = False
    split_hyphens: bool = False


@dataclass(frozen=True)
class Layout:
    """Where a folder keeps each split."""

    train: list[Part]
    valid: list[Part]
    test: list[Part]
    moses: Moses | None = None  # None: take the text as it is
    hold_out_every: int = 0  # every so many training pairs go to validation


@dataclass(frozen=True)
class Corpus:
    name: str
    kind: str  # a key of kinds.KINDS
    metrics: tuple[str, ...]  # the first is the main one
    locate: Callable[[Folder, tuple[str, ...]], Layout]  # is given the languages
    languages: tuple[str, ...] = ()  # source and target
    downloads: tuple[Download, ...] = ()
    complete_lines: int = 0  # a training set with fewer, dropped ones included, is labelled a subset
    max_words: int = 250  # longer training pairs are dropped
    max_ratio: float = float("inf")  # and so are those with one side this many times as long as the other


def one_file_each(folder: Folder, pattern: str, languages: tuple[str, ...] = ("",)) -> Layout:
    """The layout with a file for each split and language, named by `pattern`."""
    train, valid, test = (
        [Part(tuple(folder.find(pattern.format(split=split, language=language)) for language in languages))]
        for split in SPLITS
    )
    return Layout(train, valid, test)
