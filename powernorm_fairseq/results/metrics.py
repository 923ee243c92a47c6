"""Scores, from what `fairseq-generate` and `fairseq-eval-lm` print."""

import re
from collections.abc import Callable
from typing import NamedTuple

import regex
from fairseq.data.data_utils import post_process
from sacrebleu.metrics import BLEU

from ..data_prep.moses import Moses
from ..data_prep.prepared import Prepared

# Scripts that put no spaces between words.
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
MAX_SEGMENTED_LENGTH = 5  # characters of such a script in a mean token, if it has been cut into words


class Score(NamedTuple):
    value: float
    signature: str = ""
    sentences: tuple[list[str], list[str]] | None = None  # BLEU's hypotheses and references, as it saw them


class IncompleteOutput(Exception):
    """A score over part of a split would be a wrong score."""


def perplexity(output: str, data: Prepared, split: str) -> Score:
    match = re.search(r"Evaluated ([\d,]+) tokens.*Perplexity: (\S+)", output, re.DOTALL)
    scored, expected = int(match[1].replace(",", "")) if match else 0, sum(data.lengths(split))
    if not match or scored != expected:
        raise IncompleteOutput(f"fairseq scored {scored:,} of the {expected:,} {split} tokens")
    return Score(float(match[2]))


def sentences(output: str, kind: str, data: Prepared, split: str) -> list[str]:
    """The hypotheses (kind H), targets (T) or sources (S) in the corpus's order, with subwords joined."""
    found: dict[int, str] = {}
    for number, text in re.findall(rf"^{kind}-(\d+)\t(?:[^\t\n]*\t)?(.*)$", output, re.MULTILINE):
        found.setdefault(int(number), post_process(text, data.subwords))  # the first of an n-best list
    expected = len(data.lengths(split))
    if len(found) != expected:
        raise IncompleteOutput(f"fairseq translated {len(found):,} of the {expected:,} {split} sentences")
    return [found[number] for number in range(expected)]


def _references(output: str, data: Prepared, split: str, raw: bool = False) -> list[str]:
    path = data.references(split, raw)
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else sentences(output, "T", data, split)


def _bleu(hypotheses: list[str], references: list[str], tokenize: str) -> Score:
    scorer = BLEU(tokenize=tokenize, force=True)
    value = round(scorer.corpus_score(hypotheses, [references]).score, 2)
    return Score(value, scorer.get_signature().format(), (hypotheses, references))


def tokenized_bleu(output: str, data: Prepared, split: str) -> Score:
    references = _references(output, data, split)
    lengths = [length for token in " ".join(references).split() if (length := len(UNSPACED.findall(token)))]
    segmented = sum(lengths) <= MAX_SEGMENTED_LENGTH * len(lengths)
    return _bleu(
        sentences(output, "H", data, split), references, "none" if segmented else _tokenizer(references, "none")
    )


def sacrebleu(output: str, data: Prepared, split: str) -> Score:
    references = _references(output, data, split)
    return _bleu(sentences(output, "H", data, split), references, _tokenizer(references, "13a"))


def _tokenizer(references: list[str], usual: str) -> str:
    """sacreBLEU's, by the references' script. A character without spaces stands for about three letters with them."""
    text = "".join(references)
    unspaced = len(UNSPACED.findall(text))
    if 3 * unspaced <= len(regex.findall(r"\p{L}", text)) - unspaced:
        return usual
    return "zh" if len(regex.findall(r"\p{Han}", text)) > 0.9 * unspaced else "char"


def split_compounds(line: str) -> str:
    """The convention of WMT En-De papers since Vaswani et al.: a hyphen inside a word is a token of its own."""
    return re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", line.replace(" @-@ ", "-"))


def compound_split_bleu(output: str, data: Prepared, split: str) -> Score:
    hypotheses, references = sentences(output, "H", data, split), _references(output, data, split)
    return _bleu([*map(split_compounds, hypotheses)], [*map(split_compounds, references)], "none")


def detokenized_sacrebleu(output: str, data: Prepared, split: str) -> Score:
    hypotheses = [Moses.detokenize(data.languages[1], line.split()) for line in sentences(output, "H", data, split)]
    return _bleu(hypotheses, _references(output, data, split, raw=True), "13a")


def accuracy(output: str, data: Prepared, split: str) -> Score:
    pairs = list(zip(sentences(output, "H", data, split), sentences(output, "T", data, split), strict=True))
    return Score(round(100 * sum(label == right for label, right in pairs) / len(pairs), 2))


def entity_f1(output: str, data: Prepared, split: str) -> Score:
    """As conlleval scores it: span and type must both match, and an I- tag out of place begins an entity."""
    from seqscore.scoring import score_label_sequences  # slow to import

    tags, right = ([line.split() for line in sentences(output, kind, data, split)] for kind in "HT")
    return Score(round(100 * score_label_sequences(tags, right, "BIO", repair="conlleval")[0].f1, 2))


class Metric(NamedTuple):
    title: str
    compute: Callable[[str, Prepared, str], Score]
    lower_is_better: bool = False


METRICS = {
    "perplexity": Metric("perplexity", perplexity, lower_is_better=True),
    "subword_perplexity": Metric("perplexity per subword", perplexity, lower_is_better=True),
    "tokenized_bleu": Metric("tokenized BLEU", tokenized_bleu),
    "sacrebleu": Metric("sacreBLEU", sacrebleu),
    "compound_split_bleu": Metric("compound-split BLEU", compound_split_bleu),
    "detokenized_sacrebleu": Metric("sacreBLEU", detokenized_sacrebleu),
    "accuracy": Metric("accuracy", accuracy),
    "entity_f1": Metric("entity F1", entity_f1),
}
