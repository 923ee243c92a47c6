"""CoNLL-2003's English named entities (Tjong Kim Sang and De Meulder), or any tagged words in its format."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import UserError
from .corpus import MAX_SENTENCE_TOKENS, Corpus, Layout, one_file_each
from .folder import Folder
from .labelled import STRAIGHT_QUOTES, Example
from .text import read_spaced_lines

PUBLISHED_NAMES = {"train": ("train",), "valid": ("testa",), "test": ("testb",)}
TAG = re.compile(r"O|[BIESLU]-.+")  # IOB1, IOB2, BIOES or BILOU
NUMBER = re.compile(r"\d[\d.-]*")

Line = tuple[int, list[str]]  # its number and its cells


@functools.lru_cache(2**16)
def features(word: str) -> str:
    """The word, and what tells of one never seen: its shape (Xxx-0 for Covid-19), its start and its end."""
    word = "_".join(word.translate(STRAIGHT_QUOTES).split())
    plain = re.sub(r"\d", "0", word.lower())
    shape = "".join("X" if c.isupper() else "x" if c.isalpha() else "0" if c.isdigit() else c for c in word)
    shape = re.sub(r"(.)\1{2,}", r"\1\1", shape)
    return f"w:{plain} shape:{shape} start:{plain[:3]} end:{plain[-3:]}"


def read_sentences(path: Path) -> Iterator[Example]:
    """A word to a line, with its tag in the last column. Every scheme of tags becomes IOB2."""
    sentences = list(_sentences(path))
    rows = [cells for sentence in sentences for _, cells in sentence]
    # Columns that number the sentences or the words come before the word.
    column = next(
        (n for n in range(len(rows[0]) - 2 if rows else 0) if not all(NUMBER.fullmatch(r[n]) for r in rows)), None
    )
    for sentence in sentences:
        words = [features(cells[-2 if column is None else column]) for _, cells in sentence]
        yield Example(" ".join(words), " ".join(_iob2([cells[-1] for _, cells in sentence])))


def _sentences(path: Path) -> Iterator[list[Line]]:
    lines = list(enumerate(_cells(list(read_spaced_lines(path))), 1))
    worded = (cells for _, cells in lines if _is_word(cells) and not cells[0].startswith("#"))
    columns = max(len(next(worded, [])), 2)

    def is_comment(line: Line) -> bool:
        """Before a sentence. With a word's columns and tag it is the word #, or a hashtag."""
        return line[1][0].startswith("#") and bool(_fault(line[1], columns))

    for is_sentence, group in itertools.groupby(lines, lambda line: _is_word(line[1])):
        sentence = list(itertools.dropwhile(is_comment, group)) if is_sentence else []
        for place, (number, cells) in enumerate(sentence):
            if fault := _fault(cells, columns):
                raise UserError(f"Line {number:,} of {path} {fault}.")
            if place == MAX_SENTENCE_TOKENS:
                raise UserError(
                    f"Line {number:,} of {path} is past a sentence's limit of {place:,} words: add an empty line."
                )
        if sentence:
            yield sentence


def _cells(lines: list[str]) -> list[list[str]]:
    """Where tabs alone part the columns of most lines, a word may hold a space."""
    by_space = [line.split() for line in lines]
    by_tab = [[cell for cell in map(str.strip, line.split("\t")) if cell] for line in lines]
    alike = [tabbed == spaced for tabbed, spaced in zip(by_tab, by_space, strict=True) if len(tabbed) > 1]
    if 2 * sum(alike) <= len(alike):
        return by_space
    return [tabbed if len(tabbed) > 1 else spaced for tabbed, spaced in zip(by_tab, by_space, strict=True)]


def _is_word(cells: list[str]) -> bool:
    return bool(cells) and "-DOCSTART-" not in cells[:2]


def _fault(cells: list[str], columns: int) -> str:
    if len(cells) != columns:
        return f"has {len(cells)} columns, not {columns}, with a word first and a tag last"
    return "" if TAG.fullmatch(cells[-1]) else f"ends in {cells[-1][:40]!r}, which is not O or a tag such as B-TYPE"


def _iob2(tags: list[str]) -> Iterator[str]:
    """As conlleval reads them: a tag that cannot continue the entity before it begins one."""
    for before, tag in itertools.pairwise(["O", *tags]):
        continues = before[0] in "BI" and before[1:] == tag[1:] and tag[0] in "IEL"
        yield tag if tag == "O" else ("I" if continues else "B") + tag[1:]


def locate(folder: Folder, languages: tuple[str, ...]) -> Layout:
    if folder.nearest("eng.train", "train.txt", "train.conll") == "eng.train":
        return one_file_each(folder.split_files(["eng.{split}"], names=PUBLISHED_NAMES), read_sentences)
    return one_file_each(folder.split_files(["{split}.txt", "{split}.conll"]), read_sentences)


CONLL2003 = Corpus("conll2003", "tagging", ("entity_f1",), locate, complete_lines=14_041)
