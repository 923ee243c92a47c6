"""Small archives with the layouts of the published corpora, made of the built-in text."""

import gzip
import hashlib
import io
import tarfile
import zipfile
from dataclasses import replace

from powernorm_fairseq.data_prep import CORPORA, iwslt14


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return gzip.compress(buffer.getvalue(), mtime=0)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def segments(text):
    body = "".join(f'<seg id="{number}"> {line} </seg>\n' for number, line in enumerate(text.splitlines(), 1))
    return f'<mteval>\n<doc docid="1">\n<title>Left out</title>\n{body}</doc>\n</mteval>\n'


def reviews(small_corpus):
    """By their names in IMDB's archive, where the same name comes in several folders."""
    files = {"aclImdb/train/unsup/0_0.txt": "left out", "aclImdb/train/urls_pos.txt": "left out"}
    for split in ("train", "test"):
        for number, line in enumerate((small_corpus / f"{split}.src").read_text().splitlines()):
            files[f"aclImdb/{split}/{'pos' if ' pl' in line else 'neg'}/{number}_7.txt"] = f"{line}<br /><br />Café!"
    return files


def archives(small_corpus):
    """Each published file's content, by name."""

    def text(split, language="txt"):
        side = {"de": "tgt", "en": "src"}.get(language, language)
        return (small_corpus / f"{split}.{side}").read_text()

    def pair(stem, split):
        return {f"{stem}.{language}": text(split, language) for language in ("de", "en")}

    talk = "<url>http://a</url>\n<keywords>b</keywords>\n<talkid>1</talkid>\n<title>The King.</title>\n"
    iwslt = {name: talk + lines for name, lines in pair("de-en/train.tags.de-en", "train").items()}
    for name in iwslt14.TEST_SETS:
        iwslt |= {f"{k}.xml": segments(v) for k, v in pair(f"de-en/IWSLT14.{name}.de-en", "test").items()}
    splits = ("train", "valid", "test")
    return {
        "de-en.tgz": tar(iwslt),
        "aclImdb_v1.tar.gz": tar(reviews(small_corpus)),
        "training-parallel-europarl-v7.tgz": tar(pair("training/europarl-v7.de-en", "train")),
        "training-parallel-commoncrawl.tgz": tar(
            pair("commoncrawl.de-en", "train") | {"commoncrawl.de-en.annotation": ""}
        ),
        "training-parallel-nc-v12.tgz": tar(pair("training/news-commentary-v12.de-en", "train")),
        "training-parallel-nc-v11.tgz": tar(pair("training-parallel-nc-v11/news-commentary-v11.de-en", "valid")),
        "dev.tgz": tar(pair("dev/newstest2013", "valid")),
        "test-full.tgz": tar(
            {
                "test-full/newstest2014-deen-src.en.sgm": segments(text("test", "en")),
                "test-full/newstest2014-deen-ref.de.sgm": segments(text("test", "de")),
            }
        ),
        **{f"ptb.{split}.txt": text(split).encode() for split in splits},
        **{
            f"wikitext-{size}-v1.zip": zipped(
                {f"wikitext-{size}/wiki.{s}.tokens": f" \n = A = \n \n{text(s)}" for s in splits}
            )
            for size in (2, 103)
        },
    }


def checksum(like, content):
    algorithm = like.split(":")[0]
    if algorithm == "git":
        return "git:" + hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"


def point_at(address, files, monkeypatch):
    """Give every corpus these files' address and checksums in place of the real ones."""
    for name, corpus in CORPORA.items():
        downloads = tuple(
            replace(d, url=f"{address}/{d.name}", checksum=checksum(d.checksum, files[d.name]))
            for d in corpus.downloads
        )
        if downloads:
            monkeypatch.setitem(CORPORA, name, replace(corpus, downloads=downloads))
