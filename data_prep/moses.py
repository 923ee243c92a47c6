"""Moses's tokenizer and punctuation scripts, through sacremoses."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import regex


@dataclass(frozen=True)
class Moses:
    lowercase: bool = False
    split_hyphens: bool = False
    normalized_splits: tuple[str, ...] = ()  # these have their punctuation normalized, and lose non-printing characters

    def tokenize(self, languages: tuple[str, ...], split: str, row: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self._line(language, split, line) for language, line in zip(languages, row, strict=True))

    def _line(self, language: str, split: str, line: str) -> str:
        normalizer, tokenizer = _tools(language)
        if split in self.normalized_splits:
            line = regex.sub(r"\p{C}", " ", normalizer.normalize(line))
        line = tokenizer.tokenize(line, aggressive_dash_splits=self.split_hyphens, return_str=True)
        # Moses splits off a line's last full stop even after an abbreviation or a number. sacremoses does not.
        line = re.sub(r"(?<=[^\s.])\.$", " .", line)
        return line.lower() if self.lowercase else line


@functools.cache
def _tools(language: str) -> tuple[Any, Any]:
    from sacremoses import MosesPunctNormalizer, MosesTokenizer  # slow to import, and most corpora do without

    return MosesPunctNormalizer(language, perl_parity=True), MosesTokenizer(language)
