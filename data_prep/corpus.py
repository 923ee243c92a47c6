"""How a corpus is described."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .download import Download
from .text import Folder, read_lines

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class Part:
    """Files with the same number of lines: a source and its target, or one file for a language model."""

    files: tuple[Path, ...]
    read: Callable[[Path], Iterator[str]] = read_lines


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
    kind: str  # "translation" or "lm"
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
