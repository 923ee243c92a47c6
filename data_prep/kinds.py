"""The kinds of task. A new one is an entry here, with its recipe in configs/kind/ and its metric in METRICS."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from . import conll2003, imdb, labelled, own_text, running_text, synthetic
from .corpus import Corpus, DataOptions, Layout
from .prepared import Prepared


@dataclass(frozen=True)
class Kind:
    build: Callable[[Corpus, Layout, DataOptions, Path, Path], Prepared]  # given a scratch folder and the data-bin's
    write_synthetic: Callable[[Path], Corpus]
    score_with: tuple[str, ...]  # fairseq's command, and flags of its own
    metrics: tuple[str, ...]  # those that a data-bin of this kind can have as its main one
    paired: bool = False  # has a source and a target language
    has_subwords: bool = False
    searches: bool = False  # scoring reads fairseq's `generation` keys
    predicts_end: bool = False  # a line's end mark is a term of the loss


def _built_in(write: Callable[[Path], None], like: Corpus, name: str) -> Callable[[Path], Corpus]:
    def write_and_describe(folder: Path) -> Corpus:
        write(folder)
        return replace(like, name=f"synthetic-{name}", downloads=(), complete_lines=0)

    return write_and_describe


_PRINT_LABELS = ("fairseq-generate", "--scoring", "labels")

KINDS = {
    "translation": Kind(
        running_text.build,
        _built_in(synthetic.write_translation, own_text.TRANSLATION, "pair"),
        ("fairseq-generate",),
        ("tokenized_bleu", "sacrebleu", "compound_split_bleu"),
        paired=True,
        searches=True,
        has_subwords=True,
        predicts_end=True,
    ),
    "lm": Kind(
        running_text.build,
        _built_in(synthetic.write_lm, own_text.LM, "pydoc"),
        ("fairseq-eval-lm",),
        ("perplexity", "subword_perplexity"),
        has_subwords=True,
        predicts_end=True,
    ),
    "classification": Kind(
        partial(labelled.build, per_word=False),
        _built_in(synthetic.write_classification, imdb.IMDB, "plurals"),
        _PRINT_LABELS,
        ("accuracy",),
    ),
    "tagging": Kind(
        partial(labelled.build, per_word=True),
        _built_in(synthetic.write_tagging, conll2003.CONLL2003, "roles"),
        _PRINT_LABELS,
        ("entity_f1",),
    ),
}
