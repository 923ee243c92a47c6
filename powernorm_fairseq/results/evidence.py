"""How far a difference between two norms can be trusted: over seeds, and over test sentences."""

import math
import re
import statistics
from pathlib import Path
from typing import NamedTuple

from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest
from scipy import special

from ..files import write_text

LEVEL = 0.05
SENTENCE_FILES = ("test.hypotheses.txt", "test.references.txt")


class Difference(NamedTuple):
    """The mean of seed-paired differences. With one pair, or no spread among them, there is no more to say."""

    pairs: int
    mean: float
    margin: float | None = None  # half the width of the 95% t-interval
    p: float | None = None  # two-sided


def paired_difference(differences: list[float]) -> Difference:
    pairs, mean = len(differences), statistics.mean(differences)
    error = statistics.stdev(differences) / math.sqrt(pairs) if pairs > 1 else 0
    if error < 1e-9:  # scores are rounded, so equal differences are no proof of certainty
        return Difference(pairs, mean)
    margin, p = special.stdtrit(pairs - 1, 1 - LEVEL / 2) * error, 2 * special.stdtr(pairs - 1, -abs(mean) / error)
    return Difference(pairs, mean, float(margin), float(p))


def survive_holm(p_values: list[float | None]) -> list[bool]:
    """Which stay significant once it is allowed for that there are several."""
    tested = sorted(p for p in p_values if p is not None)
    first_failure = next((p for rank, p in enumerate(tested) if p > LEVEL / (len(tested) - rank)), math.inf)
    return [p is not None and p < first_failure for p in p_values]


def keep_sentences(folder: Path, hypotheses: list[str], references: list[str]) -> None:
    for name, lines in zip(SENTENCE_FILES, (hypotheses, references), strict=True):
        write_text(folder / name, "".join(f"{line}\n" for line in lines))


def has_sentences(folder: Path) -> bool:
    return all((folder / name).exists() for name in SENTENCE_FILES)


def bootstrap_p_values(baseline: Path, others: list[Path], signature: str) -> list[float]:
    """sacreBLEU's paired bootstrap of each run's test translations against the baseline's, with its fixed seed."""

    def lines(folder: Path, name: str) -> list[str]:
        return (folder / name).read_text(encoding="utf-8").split("\n")[:-1]

    hypotheses, references = SENTENCE_FILES
    systems = [(str(number), lines(folder, hypotheses)) for number, folder in enumerate([baseline, *others])]
    tokenize = re.findall(r"tok:([^|]+)", signature)[0]
    metric = BLEU(tokenize=tokenize, force=True, references=[lines(baseline, references)])
    results = PairedTest(systems, {"BLEU": metric}, None, test_type="bs")()[1]["BLEU"]  # type: ignore[arg-type]
    # Between identical scores, sacreBLEU's strict comparison gives its smallest p-value instead of 1.
    return [1.0 if result.score == results[0].score else result.p_value for result in results[1:]]  # type: ignore
