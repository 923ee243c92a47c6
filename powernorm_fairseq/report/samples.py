"""A few test sentences, with each norm's translation."""

from pathlib import Path
from typing import NamedTuple

from ..results.evidence import SENTENCE_FILES, SOURCE_FILE, has_sentences, kept_sentences
from ..results.lines import Line

COUNT = 5


class Samples(NamedTuple):
    seed: int
    sentences: list[dict[str, str]]  # the source, the reference and the norms' translations, by name


def samples(lines: list[Line]) -> Samples | None:
    """Of the seed that most of the norms have. No translation bears on which sentences are shown."""
    by_seed: dict[int, dict[str, Path]] = {}
    for line in lines:
        for row in line.seeds:
            if row.history.folder and has_sentences(row.history.folder):
                by_seed.setdefault(row.seed, {})[f"{line.norm} {line.version}".strip()] = row.history.folder
    if not by_seed:
        return None
    seed = max(sorted(by_seed), key=lambda seed: len(by_seed[seed]))
    (hypotheses, references), first = SENTENCE_FILES, next(iter(by_seed[seed].values()))
    texts = {"source": kept_sentences(first, SOURCE_FILE)} if (first / SOURCE_FILE).exists() else {}
    texts["reference"] = kept_sentences(first, references)
    texts |= {name: kept_sentences(folder, hypotheses) for name, folder in by_seed[seed].items()}
    by_length = sorted(range(min(map(len, texts.values()))), key=lambda number: len(texts["reference"][number]))
    middling = sorted(by_length[len(by_length) // 4 : len(by_length) - len(by_length) // 4])
    chosen = middling[:: max(len(middling) // COUNT, 1)][:COUNT]
    return Samples(seed, [{name: text[number] for name, text in texts.items()} for number in chosen])
