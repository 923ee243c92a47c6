"""The steps of preparation, in order: find the files, clean the text, learn a vocabulary, binarize."""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq.data.data_utils import infer_language_pair
from filelock import FileLock

from ..errors import UserError
from . import download, own_text, synthetic, vocabulary
from .binarize import binarize
from .clean import aligned, text_file, write_clean_text
from .corpus import SPLITS, Corpus, Layout
from .prepared import Prepared, dictionary_files, fingerprint, is_data_bin, open_data_bin
from .text import Folder

MAX_SENTENCE_TOKENS = 1024  # fairseq's default number of positions
SYNTHETIC_SUBWORDS = 1000


@dataclass(frozen=True)
class DataOptions:
    raw: str | None  # a folder, "synthetic", or None to download
    downloads: Path
    languages: tuple[str, ...] = ()
    subwords: int | None = None  # None keeps whole words
    train_lines: int | None = None


def prepare(corpus: Corpus, options: DataOptions, out: Path) -> Prepared:
    """Prepare the corpus under `out`, unless the same files have been prepared there in the same way."""
    languages = _languages(corpus, options)
    if options.raw and options.raw != "synthetic" and is_data_bin(Path(options.raw)):
        data = open_data_bin(Path(options.raw).absolute(), corpus.name, languages)
        if data.languages != languages:
            raise UserError(f"{options.raw} holds {data.label}, which does not suit this {corpus.name} run.")
        return data
    out.mkdir(parents=True, exist_ok=True)
    work = out / "unfinished"  # under the lock, so whatever is found there is an interrupted attempt's
    with FileLock(out / ".lock"):
        shutil.rmtree(work, ignore_errors=True)
        try:
            for name in ("raw", "text", "bin"):
                (work / name).mkdir(parents=True)
            if options.raw == "synthetic":
                corpus, options = _synthetic(corpus, options, work / "raw")
            return _prepare_files(corpus, options, languages, work, out)
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _languages(corpus: Corpus, options: DataOptions) -> tuple[str, ...]:
    if not corpus.downloads and not options.raw:
        raise UserError(f"`{corpus.name}` is for your own text, so it needs raw=DIR.")
    if options.languages and (corpus.languages or corpus.kind == "lm"):
        raise UserError(f"source= and target= are for `translation`, not for `{corpus.name}`.")
    if corpus.kind == "lm":
        return ()
    if options.raw == "synthetic":
        return synthetic.LANGUAGES
    languages = corpus.languages or options.languages
    if not languages and options.raw and is_data_bin(Path(options.raw)):
        languages = tuple(language for language in infer_language_pair(options.raw) if language)
    if len(set(languages)) != 2 or not all(re.fullmatch(r"\w[\w-]*", language) for language in languages):
        raise UserError("`translation` needs source= and target=, two different file endings such as de and en.")
    return languages


def _synthetic(corpus: Corpus, options: DataOptions, folder: Path) -> tuple[Corpus, DataOptions]:
    if corpus.kind == "translation":
        synthetic.write_translation(folder)
        corpus = replace(own_text.TRANSLATION, name="synthetic-pair")
    else:
        synthetic.write_lm(folder)
        corpus = replace(own_text.LM, name="synthetic-pydoc")
    return corpus, replace(options, subwords=SYNTHETIC_SUBWORDS)


def _archives(corpus: Corpus, options: DataOptions) -> list[tuple[download.Download, Path]]:
    """The published files: downloaded, or those that raw= holds still packed. Empty if it holds plain text."""
    if options.raw is None:
        return [(item, download.fetch(item, options.downloads)) for item in corpus.downloads]
    archives = [(item, Path(options.raw) / item.name) for item in corpus.downloads if item.members]
    if not all(path.exists() for _, path in archives):
        return []
    for item, path in archives:
        download.check(item, path, str(path))
    return archives


def _prepare_files(corpus: Corpus, options: DataOptions, languages: tuple[str, ...], work: Path, out: Path) -> Prepared:
    def locate(root: Path) -> Layout:
        return corpus.locate(Folder(root), languages)

    archives, layout = _archives(corpus, options), None
    if archives:
        inputs = [path for _, path in archives]
    else:
        layout = locate(work / "raw" if options.raw == "synthetic" else Path(str(options.raw)))
        inputs = [path for split in SPLITS for part in getattr(layout, split) for path in part.files]
    folder = out / f"{corpus.name}-{fingerprint(inputs, languages, options.subwords, options.train_lines)}"
    if not folder.exists():
        for item, path in archives:
            download.unpack(item, path, work / "raw")
        _build(corpus, layout or locate(work / "raw"), options, languages, work / "text", work / "bin")
        (work / "bin").rename(folder)
    return Prepared.load(folder)


def _build(
    corpus: Corpus, layout: Layout, options: DataOptions, languages: tuple[str, ...], text: Path, folder: Path
) -> None:
    counts = write_clean_text(corpus, layout, languages, options.train_lines, text)
    dictionaries = dictionary_files(folder, languages)
    sides = range(len(dictionaries))
    word_counts = vocabulary.count_words(text_file(text, "train", side) for side in sides)
    if options.subwords:
        exact, source = options.raw != "synthetic", layout.train[0].files[0]
        vocab = vocabulary.subwords(word_counts, options.subwords, exact, source, folder / "sentencepiece.model")
    else:
        vocab = vocabulary.words(word_counts)
    for path in dictionaries:
        vocab.dictionary.save(str(path))

    label = " ".join([corpus.name, "-".join(languages)]) if corpus is own_text.TRANSLATION else corpus.name
    if counts["cut"] or counts["train"] + counts["dropped"] < corpus.complete_lines:
        label += f" (subset: {counts['train']:,} training lines)"
    metrics = ("subword_perplexity",) if corpus.kind == "lm" and options.subwords else corpus.metrics
    marks = "sentencepiece" if options.subwords else None
    data = Prepared(folder, label, languages, metrics, marks, fingerprint="", dropped=counts["dropped"])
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
    content = sorted(path for path in folder.iterdir() if path.suffix != ".model")
    replace(data, fingerprint=fingerprint(content)).save()
