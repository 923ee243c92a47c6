"""From published archives, or a folder of text, to fairseq's binary format. One module describes each corpus."""

from . import conll2003, imdb, iwslt14, own_text, ptb, wikitext, wmt
from .corpus import Corpus

CORPORA: dict[str, Corpus] = {
    corpus.name: corpus
    for corpus in (
        iwslt14.IWSLT14,
        wmt.WMT14,
        wmt.WMT16,
        ptb.PTB,
        wikitext.WIKITEXT103,
        wikitext.WIKITEXT2,
        imdb.IMDB,
        conll2003.CONLL2003,
        own_text.TRANSLATION,
        own_text.LM,
    )
}
