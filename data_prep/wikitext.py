"""WikiText-103 and WikiText-2 (Merity et al., 2016), at word level."""

from .corpus import Corpus, Layout, one_file_each
from .download import Download
from .folder import Folder


def locate(folder: Folder, languages: tuple[str, ...]) -> Layout:
    return one_file_each(folder.split_files(["wiki.{split}.tokens"]))


def _wikitext(size: int, sha256: str, lines: int) -> Corpus:
    archive = Download(f"https://wikitext.smerity.com/wikitext-{size}-v1.zip", f"sha256:{sha256}", ("wiki.*.tokens",))
    return Corpus(f"wikitext{size}", "lm", ("perplexity",), locate, downloads=(archive,), complete_lines=lines)


WIKITEXT103 = _wikitext(103, "242ba0f20b329cfdf1ccc61e9e9e5b59becf189db7f7a81cd2a0e2fc31539590", 1_801_350)
WIKITEXT2 = _wikitext(2, "92675f1d63015c1c8b51f1656a52d5bdbc33aafa60cc47a218a66e7ee817488c", 36_718)
