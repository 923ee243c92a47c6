"""The steps of preparation, in order: find the files, and have their kind of task build a data-bin of them."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from fairseq.data.data_utils import infer_language_pair
from filelock import FileLock

from ..errors import UserError
from . import download, synthetic
from .corpus import Corpus, DataOptions, Layout
from .folder import Folder
from .kinds import KINDS
from .prepared import Prepared, fingerprint, is_data_bin, open_data_bin

SYNTHETIC_SUBWORDS = 1000
REVISION = 2  # raise it whenever the same files would give another data-bin, so that none made earlier is reused


def prepare(corpus: Corpus, options: DataOptions, out: Path) -> Prepared:
    """Prepare the corpus under `out`, unless the same files have been prepared there in the same way."""
    kind, languages = KINDS[corpus.kind], _languages(corpus, options)
    options = replace(options, languages=languages)
    if options.subwords and not kind.has_subwords:
        raise UserError(f"data.subwords cannot apply: {corpus.name} is read as whole words.")
    if options.file_names and (options.raw in (None, "synthetic") or is_data_bin(Path(str(options.raw)))):
        raise UserError(f"data.{min(options.file_names)} names a file of text, so it needs raw=DIR with your own.")
    if options.raw and options.raw != "synthetic" and is_data_bin(Path(options.raw)):
        data = open_data_bin(Path(options.raw).absolute(), corpus.name, languages)
        if data.languages != languages or data.metrics[0] not in kind.metrics:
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
                corpus = kind.write_synthetic(work / "raw")
                options = replace(options, subwords=SYNTHETIC_SUBWORDS if kind.has_subwords else None)
            return _prepare_files(corpus, options, work, out)
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _languages(corpus: Corpus, options: DataOptions) -> tuple[str, ...]:
    if not corpus.downloads and not options.raw:
        raise UserError(f"`{corpus.name}` has no download, so it needs raw=DIR with your own files.")
    paired = KINDS[corpus.kind].paired
    if options.languages and (corpus.languages or not paired):
        raise UserError(f"source= and target= are for `translation`, not for `{corpus.name}`.")
    if not paired:
        return ()
    if options.raw == "synthetic":
        return synthetic.LANGUAGES
    languages = corpus.languages or options.languages
    if not languages and options.raw and is_data_bin(Path(options.raw)):
        languages = tuple(language for language in infer_language_pair(options.raw) if language)
    if len(set(languages)) != 2 or not all(re.fullmatch(r"\w[\w-]*", language) for language in languages):
        raise UserError("`translation` needs source= and target=, two different file endings such as de and en.")
    return languages


def _archives(corpus: Corpus, options: DataOptions) -> list[tuple[download.Download, Path]]:
    """The published files: downloaded, or those that raw= holds still packed. Empty if it holds plain text."""
    if options.raw is None:
        return [(item, download.fetch(item, options.downloads)) for item in corpus.downloads]
    archives = [(item, Path(options.raw) / item.name) for item in corpus.downloads if item.members]
    if options.file_names or not all(path.exists() for _, path in archives):
        return []
    for item, path in archives:
        if not item.reissued:
            download.check(item, path, str(path))
    return archives


def _prepare_files(corpus: Corpus, options: DataOptions, work: Path, out: Path) -> Prepared:
    languages = options.languages

    def locate(root: Path) -> Layout:
        files = Folder(root, options.file_names)
        layout = corpus.locate(files, languages)
        if files.chosen:
            raise UserError(f"data.{min(files.chosen)} cannot apply: {corpus.name} is read from its published files.")
        return layout

    archives, layout = _archives(corpus, options), None
    if archives:
        sources = {"archives": [path for _, path in archives]}
    else:
        layout = locate(work / "raw" if options.raw == "synthetic" else Path(str(options.raw)))
        sources = layout.files()
    inputs, counts = [path for paths in sources.values() for path in paths], [*map(len, sources.values())]
    name = fingerprint(inputs, counts, languages, options.subwords, options.train_lines, REVISION)
    folder = out / f"{corpus.name}-{name}"
    if not folder.exists():
        for item, path in archives:
            download.unpack(item, path, work / "raw")
        data = KINDS[corpus.kind].build(corpus, layout or locate(work / "raw"), options, work / "text", work / "bin")
        content = sorted(path for path in data.folder.iterdir() if path.suffix != ".model")
        replace(data, fingerprint=fingerprint(content)).save()
        (work / "bin").rename(folder)
    return replace(Prepared.load(folder), sources={} if options.raw == "synthetic" else sources)
