"""CoNLL-2003's English named entities (Tjong Kim Sang and De Meulder), or any tagged words in its format."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import UserError
from .corpus import MAX_SENTENCE_TOKENS, Corpus, Layout, Part
from .labelled import STRAIGHT_QUOTES, Example
from .text import Folder, read_lines

NAMES = (
    ("eng.train", "train.txt", "train.conll"),
    ("eng.testa", "valid.txt", "dev.txt", "valid.conll", "dev.conll"),
    ("eng.testb", "test.txt", "test.conll"),
)


@functools.lru_cache(2**16)
def features(word: str) -> str:
    """The word, and what tells of one never seen: its shape (Xxx-0 for Covid-19), its start and its end."""
    plain = re.sub(r"\d", "0", word.lower())
    shape = "".join("X" if c.isupper() else "x" if c.isalpha() else "0" if c.isdigit() else c for c in word)
    shape = re.sub(r"(.)\1{2,}", r"\1\1", shape)
    return f"w:{plain} shape:{shape} start:{plain[:3]} end:{plain[-3:]}"


def read_sentences(path: Path) -> Iterator[Example]:
    """A word to a line, with its tag in the last column. IOB1 becomes IOB2, which stays as it is."""
    from seqscore.encoding import get_encoding  # slow to import

    columns, iob2 = 0, get_encoding("BIO")
    lines = enumerate((line.split() for line in read_lines(path)), 1)
    for is_sentence, group in itertools.groupby(lines, lambda line: line[1][:1] not in ([], ["-DOCSTART-"])):
        words: list[str] = []
        tags = []
        for number, cells in group if is_sentence else ():
            columns, where = columns or max(len(cells), 2), f"Line {number:,} of {path}"
            if len(cells) != columns:
                raise UserError(f"{where} has {len(cells)} columns, not {columns}, with a word first and a tag last.")
            if not re.fullmatch(r"O|[BI]-.+", cells[-1]):
                raise UserError(f"{where} ends in {cells[-1][:40]!r}, which is not O, B-TYPE or I-TYPE.")
            if len(words) == MAX_SENTENCE_TOKENS:
                raise UserError(
                    f"{where} is past a sentence's limit of {len(words):,} words: put an empty line between."
                )
            words.append(features(cells[0].translate(STRAIGHT_QUOTES)))
            tags.append(cells[-1])
        if words:
            yield Example(" ".join(words), " ".join(iob2.repair_labels(tags, "conlleval")))


def locate(folder: Folder, languages: tuple[str, ...]) -> Layout:
    train, valid, test = ([Part((folder.find(*names),), read_sentences)] for names in NAMES)
    return Layout(train, valid, test)


CONLL2003 = Corpus("conll2003", "tagging", ("entity_f1",), locate, complete_lines=14_041)
