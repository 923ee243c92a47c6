"""Build the data-bin of a corpus with labels, for `--task labelling`."""

import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from fairseq.data import Dictionary

from ..errors import UserError
from ..labelling_format import DESCRIPTION, FEATURE_DICTIONARY
from . import vocabulary
from .binarize import binarize
from .corpus import SPLITS, Corpus, DataOptions, Layout, Part
from .prepared import Prepared

MAX_FEATURES = 30_000  # the commonest in training; the others are unknown
MAX_LABELS = 1000
STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")  # which kind a text has depends on the editor that saved it


class Example(NamedTuple):
    """Both are joined by spaces."""

    features: str  # the same number for each word, the word itself first
    labels: str  # one, or one for each word


def build(corpus: Corpus, layout: Layout, options: DataOptions, text: Path, folder: Path, per_word: bool) -> Prepared:
    splits = {split: _read(getattr(layout, split)) for split in SPLITS}
    given = len(splits["train"])
    known = {_kind_of(label, per_word) for example in splits["train"] for label in example.labels.split()}
    # An order as good as random, and the same however the files were sorted. Copies of a text come together.
    train = sorted(splits["train"], key=lambda example: (hashlib.sha256(example.features.encode()).digest(), example))
    if not layout.valid:
        held_out = len(train) // layout.hold_out_every
        splits["valid"], train = train[:held_out], train[held_out:]
    splits["train"] = train[: options.train_lines]
    for split, examples in splits.items():
        if not examples:
            raise UserError(f"{(getattr(layout, split) or layout.train)[0].files[0]} gives 0 {split} examples.")

    name, used = corpus.name, len(splits["train"])
    if corpus.complete_lines not in (0, given):
        name += f" (other data: {used:,} training examples)"
    elif used < len(train):
        name += f" (subset: {used:,} training examples)"
    data = Prepared(folder, name, (), corpus.metrics, subwords=None, fingerprint="")

    counts = Counter(feature for example in splits["train"] for feature in example.features.split())
    features, labels = vocabulary.words(Counter(dict(counts.most_common(MAX_FEATURES)))), _labels(splits, layout)
    _refuse_unknown_labels(splits, layout, known, per_word)
    features.dictionary.save(str(folder / FEATURE_DICTIONARY))
    labels.dictionary.save(str(folder / "dict.txt"))
    for split, examples in splits.items():
        for side, (vocab, prefix) in enumerate([(features, f"{split}.features"), (labels, split)]):
            (text / prefix).write_text("".join(f"{example[side]}\n" for example in examples), encoding="utf-8")
            binarize(text / prefix, vocab, folder / prefix)
    stride = len(train[0].features.split()) // len(train[0].labels.split()) if per_word else 1
    description = {"format": 1, "per_word": per_word, "features_in_a_word": stride}
    (folder / DESCRIPTION).write_text(json.dumps(description), encoding="utf-8")
    return data


def _read(parts: list[Part]) -> list[Example]:
    return [example for part in parts for path in part.files for example in part.read(path)]


def _kind_of(label: str, per_word: bool) -> str:
    """B-PER and I-PER are both of the kind PER."""
    return label.split("-", 1)[-1] if per_word else label


def _refuse_unknown_labels(splits: dict[str, list[Example]], layout: Layout, known: set[str], per_word: bool) -> None:
    """No model could get these right, and most often they are misspelt."""
    for split, files in layout.files().items():
        found = {_kind_of(label, per_word) for example in splits[split] for label in example.labels.split()}
        if unknown := found - known:
            raise UserError(
                f"{files[0]} has the label {min(unknown)!r}, which the training set lacks: it has "
                f"{', '.join(sorted(known)[:10])}{', …' * (len(known) > 10)}. Mend the label, or take its examples out."
            )


def _labels(splits: dict[str, list[Example]], layout: Layout) -> vocabulary.Vocabulary:
    """Of all splits, since a subset of the training set may lack some."""
    found = {split: {label for e in examples for label in e.labels.split()} for split, examples in splits.items()}
    labels, source = sorted(set().union(*found.values())), layout.train[0].files[0]
    if len(found["train"]) < 2 or len(labels) > MAX_LABELS:
        raise UserError(
            f"{source} has {len(found['train']):,} different labels, and all splits {len(labels):,}: "
            f"training needs at least 2, and takes at most {MAX_LABELS:,}."
        )
    dictionary = Dictionary()
    for label in labels:
        if label in dictionary:
            raise UserError(f"The label {label} in or beside {source} is one of fairseq's own symbols: rename it.")
        dictionary.add_symbol(label)
    return vocabulary.Vocabulary(dictionary, lambda lines: [[*map(dictionary.index, line.split())] for line in lines])
