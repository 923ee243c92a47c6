"""A user's own plain text, a sentence to a line. Subwords are learnt on it as it is, without Moses."""

from .corpus import Corpus, Layout, one_file_each
from .folder import Folder


def locate_pairs(folder: Folder, languages: tuple[str, ...]) -> Layout:
    return one_file_each(folder.split_files(["{split}.{language}"], languages))


def locate_text(folder: Folder, languages: tuple[str, ...]) -> Layout:
    return one_file_each(folder.split_files(["{split}.txt"]))


TRANSLATION = Corpus("translation", "translation", ("sacrebleu",), locate_pairs)
LM = Corpus("lm", "lm", ("perplexity",), locate_text)
