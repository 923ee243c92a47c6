"""Prepare new text as a corpus's test set was prepared, and undo that on a model's output."""

from collections.abc import Sequence
from functools import cached_property

import sentencepiece
from fairseq.data import Dictionary

from ..errors import UserError
from . import conll2003, imdb
from .corpus import Corpus
from .moses import Moses
from .prepared import SUBWORD_MODEL, Prepared
from .text import cleaned


class Codec:
    def __init__(self, corpus: Corpus, data: Prepared) -> None:
        self.data, self.moses = data, corpus.moses if corpus.languages == data.languages else None  # or it is synthetic
        if data.subwords and not (data.subwords == "sentencepiece" and (data.folder / SUBWORD_MODEL).exists()):
            raise UserError(
                f"{data.folder} has subwords, but no {SUBWORD_MODEL} to make them with. "
                "Prepare your text as that data was, and give it to fairseq-interactive."
            )

    def tokens(self, line: str) -> list[str]:
        line = " ".join(cleaned(line).split())
        if self.moses and line:
            line = self.moses.tokenize_new(self.data.languages[0], line)
        return self._subwords.encode(line, out_type=str) if self.data.subwords else line.split()

    def restored(self, tokens: list[str]) -> str:
        words = "".join(tokens).replace("▁", " ").split() if self.data.subwords else tokens
        return self.moses.restore(self.data.languages[1], words) if self.moses else " ".join(words)

    @staticmethod
    def features_of_text(text: str) -> list[str]:
        return imdb.example(cleaned(text), "").features.split()

    @staticmethod
    def words(text: str | Sequence[str]) -> list[str]:
        return Moses.plain_words("en", cleaned(text)) if isinstance(text, str) else [*map(cleaned, text)]

    @staticmethod
    def features_of_words(words: list[str]) -> list[str]:
        return [feature for word in words for feature in conll2003.features(word).split()]

    @cached_property
    def _subwords(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=(self.data.folder / SUBWORD_MODEL).read_bytes())


def numbers_of(dictionary: Dictionary, tokens: list[str]) -> list[int]:
    """A literal </s> or <pad> is an unknown word, as in the corpus."""
    numbers = (dictionary.indices.get(token, 0) for token in tokens)
    return [number if number >= dictionary.nspecial else dictionary.unk() for number in numbers]
