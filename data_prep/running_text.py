"""Build the data-bin of a translation corpus or a language model's."""

import shutil
from pathlib import Path

from ..errors import UserError
from . import own_text, vocabulary
from .binarize import binarize
from .clean import aligned, text_file, write_clean_text
from .corpus import MAX_SENTENCE_TOKENS, SPLITS, Corpus, DataOptions, Layout
from .prepared import SUBWORD_MODEL, Prepared, dictionary_files, fingerprint


def build(corpus: Corpus, layout: Layout, options: DataOptions, text: Path, folder: Path) -> Prepared:
    languages = options.languages
    counts = write_clean_text(corpus, layout, languages, options.train_lines, text)
    dictionaries = dictionary_files(folder, languages)
    sides = range(len(dictionaries))
    word_counts = vocabulary.count_words(text_file(text, "train", side) for side in sides)
    if options.subwords:
        exact, source = options.raw != "synthetic", layout.train[0].files[0]
        vocab = vocabulary.subwords(
            word_counts, options.subwords, exact, source, folder / SUBWORD_MODEL, bool(corpus.moses)
        )
    else:
        vocab = vocabulary.words(word_counts)
    for path in dictionaries:
        vocab.dictionary.save(str(path))

    label = " ".join([corpus.name, "-".join(languages)]) if corpus is own_text.TRANSLATION else corpus.name
    if counts["cut"] or counts["train"] + counts["dropped"] < corpus.complete_lines:
        label += f" (subset: {counts['train']:,} training lines)"
    metrics = ("subword_perplexity",) if options.subwords and not languages else corpus.metrics
    marks = "sentencepiece" if options.subwords else None
    data = Prepared(
        folder,
        label,
        languages,
        metrics,
        marks,
        fingerprint="",
        dropped=counts["dropped"],
        text_fingerprint=fingerprint(sorted(text.iterdir())),
    )
    for split in SPLITS:
        parts = getattr(layout, split)
        for side in sides:
            lengths = binarize(text_file(text, split, side), vocab, data.prefix(split, side))
            if languages and split != "train" and lengths.max() > MAX_SENTENCE_TOKENS:
                raise UserError(
                    f"Sentence {lengths.argmax() + 1:,} of the {split} split ({(parts or layout.train)[0].files[side]})"
                    f" has {lengths.max():,} tokens, over the limit of {MAX_SENTENCE_TOKENS:,}: split it."
                )
        if languages and split != "train":
            shutil.copyfile(text_file(text, split, 1), data.references(split))
            if layout.moses and parts:
                data.references(split, raw=True).write_text("".join(f"{row[1]}\n" for row in aligned(parts)), "utf-8")
    return data
