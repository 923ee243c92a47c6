"""Moses's tokenizer and punctuation scripts, through sacremoses."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import regex


@dataclass(frozen=True)
class Moses:
    lowercase: bool = False
    split_hyphens: bool = False
    straight_apostrophes: bool = False  # in the test set
    normalized_splits: tuple[str, ...] = ()  # these have their punctuation normalized, and lose non-printing characters

    def tokenize(self, languages: tuple[str, ...], split: str, row: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self._line(language, split, line) for language, line in zip(languages, row, strict=True))

    def tokenize_new(self, language: str, line: str) -> str:
        return self._line(language, "test", line)

    @staticmethod
    def detokenize(language: str, words: list[str]) -> str:
        return _detokenizer(language).detokenize(words)

    def restore(self, language: str, words: list[str]) -> str:
        """Text that was put into lower case gets a capital at the start of each sentence, and no others."""
        return self.detokenize(language, list(_in_sentence_case(language, words)) if self.lowercase else words)

    @staticmethod
    def plain_words(language: str, line: str) -> list[str]:
        """Without escapes."""
        return _tools(language)[1].tokenize(line, escape=False)

    def _line(self, language: str, split: str, line: str) -> str:
        normalizer, tokenizer = _tools(language)
        if split == "test" and self.straight_apostrophes:
            line = line.replace("’", "'")
        if split in self.normalized_splits:
            line = regex.sub(r"\p{C}", " ", normalizer.normalize(line))
        line = tokenizer.tokenize(line, aggressive_dash_splits=self.split_hyphens, return_str=True)
        # Moses splits off a line's last full stop even after an abbreviation or a number. sacremoses does not.
        line = re.sub(r"(?<=[^\s.])\.$", " .", line)
        return line.lower() if self.lowercase else line


def _in_sentence_case(language: str, words: list[str]) -> Iterator[str]:
    starts = True
    for word in words:
        yield word[0].title() + word[1:] if starts or (language, word) == ("en", "i") else word
        starts = word in (".", "?", "!") or (starts and word in ("&quot;", "&apos;", "("))


@functools.cache
def _tools(language: str) -> tuple[Any, Any]:
    from sacremoses import MosesPunctNormalizer, MosesTokenizer  # slow to import, and most corpora do without

    return MosesPunctNormalizer(language, perl_parity=True), MosesTokenizer(language)


@functools.cache
def _detokenizer(language: str) -> Any:
    from sacremoses import MosesDetokenizer

    return MosesDetokenizer(language)
