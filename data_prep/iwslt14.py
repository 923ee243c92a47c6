"""IWSLT14 German-English, split as fairseq's example and both papers split it."""

import re
from collections.abc import Iterator
from pathlib import Path

from .corpus import Corpus, Layout, Part, one_file_each
from .download import Download
from .folder import Folder
from .moses import Moses
from .text import read_lines, read_segments

TEST_SETS = ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
TALKS = "train.tags.de-en.{}"
MOSES = Moses(lowercase=True, straight_apostrophes=True)


def read_talks(path: Path) -> Iterator[str]:
    """Titles and descriptions count as sentences. Other tags' lines do not."""
    for line in read_lines(path):
        if not re.search("<(url|talkid|keywords)>", line):
            yield re.sub("</?(title|description)>", "", line).strip()


def read_tokenized(path: Path) -> Iterator[str]:
    """With or without subword-nmt's splits, which fairseq's example leaves in."""
    return (line.replace("@@ ", "") for line in read_lines(path))


def test_parts(folder: Folder, languages: tuple[str, ...]) -> list[Part]:
    return [
        Part(tuple(folder.find(f"IWSLT14.{name}.de-en.{language}.xml") for language in languages), read_segments)
        for name in TEST_SETS
    ]


def locate(folder: Folder, languages: tuple[str, ...]) -> Layout:
    if folder.chosen or folder.nearest("train.de", "train.subset.de", TALKS.format("de")) not in (
        None,
        TALKS.format("de"),
    ):
        return one_file_each(folder.split_files(["{split}.{language}"], languages), read_tokenized)
    talks = Part(tuple(folder.find(TALKS.format(language)) for language in languages), read_talks)
    return Layout([talks], [], test_parts(folder, languages), MOSES, hold_out_every=23)


IWSLT14 = Corpus(
    "iwslt14",
    "translation",
    metrics=("tokenized_bleu",),
    locate=locate,
    languages=("de", "en"),
    downloads=(
        Download(
            "https://dl.fbaipublicfiles.com/fairseq/data/iwslt14/de-en.tgz",
            "git:aa8c3f40f8836f1d43701448f94fe7e230082b4c",
            members=("train.tags.de-en.*", "IWSLT14.*.xml"),
        ),
    ),
    complete_lines=160_000,  # of 160,239
    moses=MOSES,
    max_words=175,
    max_ratio=1.5,
)
