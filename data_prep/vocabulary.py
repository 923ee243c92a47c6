"""A vocabulary of words or of SentencePiece subwords, numbered as fairseq numbers its dictionary."""

import io
import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import sentencepiece
from fairseq.data import Dictionary

from ..errors import UserError
from .clean import windows

MAX_WORDS_FOR_SUBWORDS = 500_000  # the commonest; this bounds the learner's memory


class Vocabulary(NamedTuple):
    dictionary: Dictionary
    encode: Callable[[list[str]], list[list[int]]]  # lines to numbers, without the end-of-sentence mark


def count_words(files: Iterable[Path]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for path in files:
        with path.open(encoding="utf-8") as file:
            for lines in windows(file):
                counts.update("".join(lines).split())
    return counts


def words(counts: Counter[str]) -> Vocabulary:
    dictionary = Dictionary()
    # A text's own <unk> is the unknown word. So is a literal </s> or <pad>, which must not act as one.
    for word, count in counts.items():
        if word not in dictionary:
            dictionary.add_symbol(word, count)
    dictionary.finalize()
    numbers = {word: number for word, number in dictionary.indices.items() if number >= dictionary.nspecial}
    unk = dictionary.unk()
    return Vocabulary(dictionary, lambda lines: [[numbers.get(word, unk) for word in line.split()] for line in lines])


def subwords(
    counts: Counter[str], size: int, exact: bool, source: Path, model_file: Path, moses_tokens: bool
) -> Vocabulary:
    """Learn BPE from word counts, and save the model. Unless `exact`, a small corpus gets a smaller vocabulary."""
    dictionary, model = Dictionary(), io.BytesIO()
    common = counts.most_common(MAX_WORDS_FOR_SUBWORDS)
    needed = len({character for word, _ in common for character in word} | {"▁"}) + dictionary.nspecial
    if not common:
        raise UserError(f"{source} has 0 words to learn subwords from.")
    if size < needed:
        raise UserError(f"The characters of {source} alone need data.subwords={needed}, more than {size}.")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in common),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",  # so that output is spelt as the references are
        split_by_unicode_script=not moses_tokens,  # which would cut &apos;s into four
        bos_id=dictionary.bos(),
        pad_id=dictionary.pad(),
        eos_id=dictionary.eos(),
        unk_id=dictionary.unk(),
        minloglevel=2,
    )
    model_file.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    if exact and len(processor) < size:
        raise UserError(
            f"{source} is too small for {size:,} subwords: it gives {len(processor):,}, "
            f"so pass data.subwords={len(processor)} or fewer."
        )
    for number in range(dictionary.nspecial, len(processor)):
        dictionary.add_symbol(processor.id_to_piece(number))
    dictionary.pad_to_multiple_(8)
    return Vocabulary(dictionary, lambda lines: processor.encode(lines, num_threads=os.cpu_count()))
