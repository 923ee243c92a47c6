"""WMT14 and WMT16 English-German. They differ in the News Commentary release; both test on newstest2014."""

from functools import partial

from .corpus import Corpus, Layout, Part
from .download import Download
from .folder import Folder
from .moses import Moses
from .text import read_segments

MOSES = Moses(split_hyphens=True, normalized_splits=("train", "valid"))
SHARED_DOWNLOADS = (
    Download(
        "https://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
        "sha256:0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
        members=("europarl-v7.de-en.*",),
    ),
    Download(
        "https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
        "sha256:c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
        members=("commoncrawl.de-en.??",),
    ),
    Download(
        "https://data.statmt.org/wmt19/translation-task/dev.tgz",
        "sha256:7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
        members=("newstest2013.de", "newstest2013.en"),
        reissued=True,  # each year's has the earlier test sets too
    ),
    Download(
        "https://statmt.org/wmt14/test-full.tgz",
        "md5:a8cd784e006feb32ac6f3d9ec7eb389a",
        members=("newstest2014-deen-src.en.sgm", "newstest2014-deen-ref.de.sgm"),
    ),
)


def locate(folder: Folder, languages: tuple[str, ...], commentary: str) -> Layout:
    def plain(stem: str) -> Part:
        return Part(tuple(folder.find(f"{stem}.{language}") for language in languages))

    published = ["europarl-v7.de-en", "commoncrawl.de-en", commentary]
    # Any of the three will do, or samples of Europarl such as europarl.first20k.en; the result is labelled a subset.
    stems = [stem for stem in published if f"{stem}.en" in folder or f"{stem}.de" in folder]
    samples = [name[:-3] for name in sorted(folder.paths) if name.startswith("europarl.") and name.endswith(".en")]
    train = [plain(stem) for stem in stems or samples or published]
    if "newstest2014-deen-src.en.sgm" in folder:
        sgm = (folder.find("newstest2014-deen-src.en.sgm"), folder.find("newstest2014-deen-ref.de.sgm"))
        test = Part(sgm, read_segments)
    else:
        test = plain("newstest2014")
    return Layout(train, [plain("newstest2013")], [test], MOSES)


def _wmt(name: str, year: int, release: int, sha256: str) -> Corpus:
    commentary = f"news-commentary-v{release}.de-en"
    url = f"https://data.statmt.org/wmt{year}/translation-task/training-parallel-nc-v{release}.tgz"
    return Corpus(
        name,
        "translation",
        metrics=("compound_split_bleu", "detokenized_sacrebleu"),
        locate=partial(locate, commentary=commentary),
        languages=("en", "de"),
        downloads=(*SHARED_DOWNLOADS, Download(url, f"sha256:{sha256}", members=(f"{commentary}.*",))),
        complete_lines=4_400_000,  # more than any two of the three parts hold
        moses=MOSES,
        max_words=80,
    )


# Shen et al. train on release 12.
WMT14 = _wmt("wmt14", 17, 12, "2b45f30ef1d550d302fd17dd3a5cbe19134ccc4c2cf50c2dae534aee600101a2")
WMT16 = _wmt("wmt16", 16, 11, "cfe8ab047e05043476e498ee765c98e939c7b7d6d294e856344c84476b619d6a")
