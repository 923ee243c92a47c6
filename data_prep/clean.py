"""From a corpus's files to aligned, tokenized and filtered text, streamed."""

import contextlib
import functools
import itertools
import multiprocessing
import signal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..errors import UserError
from .corpus import SPLITS, Corpus, Layout, Part

Row = tuple[str, ...]  # one line in each language

WINDOW = 20_000  # rows in memory at a time


def aligned(parts: list[Part]) -> Iterator[Row]:
    for part in parts:
        rows = itertools.zip_longest(*map(part.read, part.files))
        for number, row in enumerate(rows):
            if None in row:
                longer = number + 1 + sum(1 for _ in rows)
                first, second = (number if line is None else longer for line in row)
                raise UserError(f"{part.files[0]} has {first:,} lines but {part.files[1]} has {second:,}.")
            yield row


def windows(rows: Iterable[Any], size: int = WINDOW) -> Iterator[list[Any]]:
    rows = iter(rows)
    while window := list(itertools.islice(rows, size)):
        yield window


def _on_every_core(function: Callable[[Row], Row], rows: Iterable[Row]) -> Iterator[Row]:
    # Forked, so that workers share this process's memory instead of each importing PyTorch.
    context = multiprocessing.get_context("fork")
    with context.Pool(initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)) as pool:
        for window in windows(rows):
            yield from pool.map(function, window, chunksize=200)


def _trainable(corpus: Corpus, row: Row) -> bool:
    if len(row) == 1:
        return True  # a language model learns from empty lines too, and published perplexities count them
    shorter, longer = sorted(len(line.split()) for line in row)
    return shorter > 0 and longer <= corpus.max_words and longer <= corpus.max_ratio * shorter


def text_file(folder: Path, split: str, side: int) -> Path:
    return folder / f"{split}.{side}.txt"


def write_clean_text(
    corpus: Corpus, layout: Layout, languages: Row, train_lines: int | None, folder: Path
) -> Counter[str]:
    """Write each split's text files. Returns their line counts, with "dropped" and, if train was cut short, "cut"."""
    counts: Counter[str] = Counter()
    sides = range(max(len(languages), 1))
    with contextlib.ExitStack() as stack:
        files = {
            split: [stack.enter_context(text_file(folder, split, side).open("w", encoding="utf-8")) for side in sides]
            for split in SPLITS
        }

        def write(split: str, row: Row) -> None:
            counts[split] += 1
            for file, line in zip(files[split], row, strict=True):
                file.write(line + "\n")

        def rows(split: str) -> Iterable[Row]:
            raw = aligned(getattr(layout, split))
            if layout.moses:
                raw = _on_every_core(functools.partial(layout.moses.tokenize, languages, split), raw)
            return tqdm(raw, f"reading {split}", unit=" lines", leave=False, disable=None)

        # Unequal files are misaligned from somewhere on, so find them even if only their start will be used.
        if train_lines and len(sides) > 1:
            for _ in aligned(layout.train):
                pass
        for split in ("valid", "test"):
            for row in rows(split):
                write(split, row)
        kept = 0
        for row in rows("train"):
            if not _trainable(corpus, row):
                counts["dropped"] += 1
            elif counts["train"] == train_lines:
                counts["cut"] = 1
                break
            else:
                kept += 1
                write("valid" if layout.hold_out_every and kept % layout.hold_out_every == 0 else "train", row)
    for split in SPLITS:
        if not counts[split]:
            source = (getattr(layout, split) or layout.train)[0].files[0]
            dropped = f" ({counts['dropped']:,} pairs were empty or too long)" if split == "train" else ""
            raise UserError(f"{source} gives 0 lines for the {split} split{dropped}.")
    return counts
