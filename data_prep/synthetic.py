"""Data that needs no download: a generated language pair, labels for it, and the English of Python's documentation.

The source language is subject-verb-object, with adjectives before their noun and no marking but the plural.
The target is subject-object-verb, with adjectives after their noun. Its articles and adjectives agree with the
noun in gender, number and case, and its verb with the subject. So no word-by-word mapping can translate it.
"""

import itertools
import json
import random
import re
from pathlib import Path
from pydoc_data.topics import topics

from .corpus import SPLITS

LANGUAGES = ("src", "tgt")
SENTENCES = {"train": 12_000, "valid": 200, "test": 200}

NOUNS = "cat dog bird fox horse child teacher farmer sailor king queen doctor poet baker wolf owl".split()
ADJECTIVES = ["old", "young", "small", "tall", "quiet", "brave", "tired", "clever", "red", "pale"]
VERBS = ["see", "hear", "follow", "help", "greet", "fear", "paint", "find"]
PLACES = ["near", "behind", "beside"]


def write_translation(folder: Path) -> None:
    rng = random.Random(0)
    syllables = [consonant + vowel for consonant in "bdgklmnprstv" for vowel in "aeiou"]
    english = NOUNS + ADJECTIVES + VERBS + PLACES
    foreign = dict(zip(english, rng.sample([a + b for a in syllables for b in syllables], len(english)), strict=True))

    def noun_phrase(case: str) -> tuple[list[str], list[str], bool]:
        noun, plural = rng.choice(NOUNS), rng.random() < 0.4
        adjectives = rng.sample(ADJECTIVES, rng.choice([0, 1, 1, 2]))
        ending = "oa"[NOUNS.index(noun) % 2] + case + "s" * plural
        source = ["the", *adjectives, noun, *["pl"] * plural]
        return source, ["l" + ending, foreign[noun], *(w for a in adjectives for w in (foreign[a], ending))], plural

    def sentence() -> tuple[str, str]:
        (subject, their_subject, plural), (thing, their_thing, _) = noun_phrase(""), noun_phrase("m")
        verb = rng.choice(VERBS)
        source, target = [*subject, verb, *thing], [*their_subject, *their_thing]
        if rng.random() < 0.4:
            place, (where, their_where, _) = rng.choice(PLACES), noun_phrase("r")
            source, target = [*source, place, *where], [*their_where, foreign[place], *target]
        return " ".join(source), " ".join([*target, foreign[verb], "unt" if plural else "it"])

    pairs: dict[tuple[str, str], None] = {}  # an ordered set: no sentence is in two splits
    while len(pairs) < sum(SENTENCES.values()):
        pairs[sentence()] = None
    remaining = iter(pairs)
    for split, count in SENTENCES.items():
        sides = zip(*(next(remaining) for _ in range(count)), strict=True)
        for language, lines in zip(LANGUAGES, sides, strict=True):
            (folder / f"{split}.{language}").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _source_sentences(folder: Path) -> dict[str, list[list[str]]]:
    write_translation(folder)
    return {s: [line.split() for line in (folder / f"{s}.src").read_text("utf-8").splitlines()] for s in SPLITS}


def write_classification(folder: Path) -> None:
    """Whether the subject is plural."""
    for split, sentences in _source_sentences(folder).items():
        plural = (next(a for a, b in itertools.pairwise(words) if b in VERBS) == "pl" for words in sentences)
        records = ({"text": " ".join(words), "label": int(p)} for words, p in zip(sentences, plural, strict=True))
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records), "utf-8")


def write_tagging(folder: Path) -> None:
    """Each noun phrase's role, in IOB1."""
    for split, sentences in _source_sentences(folder).items():
        lines = []
        for words in sentences:
            role = "SUBJECT"
            for word in words:
                role = "OBJECT" if word in VERBS else "PLACE" if word in PLACES else role
                lines.append(f"{word} {'O' if word in VERBS + PLACES else f'I-{role}'}\n")
            lines.append("\n")
        (folder / f"{split}.txt").write_text("".join(lines), encoding="utf-8")


def write_lm(folder: Path) -> None:
    """Topics repeat one another, so each paragraph is taken once. One in twenty validates, and one tests."""
    paragraphs = dict.fromkeys(
        " ".join(re.findall(r"[a-z]+|[0-9]+|[.,;:()]", paragraph.lower()))
        for topic in sorted(topics)
        for paragraph in topics[topic].split("\n\n")
    )
    splits: dict[str, list[str]] = {split: [] for split in SPLITS}
    for number, paragraph in enumerate(p for p in paragraphs if p.count(" ") >= 7):
        splits[{0: "valid", 1: "test"}.get(number % 20, "train")].append(paragraph)
    for split, lines in splits.items():
        (folder / f"{split}.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
