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

LEVEL, POWER = 0.05, 0.8
SENTENCE_FILES = ("test.hypotheses.txt", "test.references.txt")
SOURCE_FILE = "test.sources.txt"


class Difference(NamedTuple):
    """The mean of seed-paired differences. With one pair, or no spread among them, there is no more to say."""

    pairs: int
    mean: float
    spread: float = 0.0  # the standard deviation of a pair's difference
    freedom: int = 0  # the degrees of freedom of that estimate

    @property
    def margin(self) -> float | None:
        """Half the width of the 95% t-interval."""
        return self._critical() * self._error if self.spread else None

    @property
    def p(self) -> float | None:
        """Two-sided."""
        return float(2 * special.stdtr(self.freedom, -abs(self.mean) / self._error)) if self.spread else None

    @property
    def detectable(self) -> float | None:
        """The smallest true difference that this test finds with probability POWER, at this spread."""
        if not self.spread:
            return None
        return float(special.nctdtrinc(self.freedom, 1 - POWER, self._critical())) * self._error

    def pairs_for(self, margin: float, level: float = LEVEL) -> int:
        """How many give an interval that reaches `margin` to each side."""
        return math.ceil(min(self._critical(level) * self.spread / margin, 1e6) ** 2) if self.spread else 0

    def pairs_to_decide(self, margin: float, tests: int) -> int:
        """If the mean stays as it is: until the interval clears zero, as one of several tests, or is within ±margin."""
        gaps = ((abs(self.mean), LEVEL / tests), (margin - abs(self.mean), LEVEL))
        return min(self.pairs_for(gap, level) for gap, level in gaps if gap > 0)

    @property
    def _error(self) -> float:
        return self.spread / math.sqrt(self.pairs)

    def _critical(self, level: float = LEVEL) -> float:
        return float(special.stdtrit(self.freedom, 1 - level / 2))


def paired_difference(differences: list[float], first_stage: list[float] | None = None) -> Difference:
    """If the spread of a `first_stage` decided how many there are, only that spread keeps the interval's coverage."""
    sample = first_stage or differences
    spread = statistics.stdev(sample) if len(sample) > 1 else 0
    # Scores are rounded, so equal differences are no proof of certainty.
    return Difference(len(differences), statistics.fmean(differences), spread if spread > 1e-9 else 0, len(sample) - 1)


def survive_holm(p_values: list[float | None]) -> list[bool]:
    """Which stay significant once it is allowed for that there are several."""
    tested = sorted(p for p in p_values if p is not None)
    first_failure = next((p for rank, p in enumerate(tested) if p > LEVEL / (len(tested) - rank)), math.inf)
    return [p is not None and p < first_failure for p in p_values]


def keep_sentences(folder: Path, *texts: list[str]) -> None:
    """texts: the hypotheses, the references and perhaps the sources."""
    for name, lines in zip((*SENTENCE_FILES, SOURCE_FILE), texts, strict=False):
        write_text(folder / name, "".join(f"{line}\n" for line in lines))


def kept_sentences(folder: Path, name: str) -> list[str]:
    return (folder / name).read_text(encoding="utf-8").split("\n")[:-1]


def has_sentences(folder: Path) -> bool:
    return all((folder / name).exists() for name in SENTENCE_FILES)


def bootstrap_p_values(baseline: Path, others: list[Path], signature: str) -> list[float]:
    """sacreBLEU's paired bootstrap of each run's test translations against the baseline's, with its fixed seed."""
    hypotheses, references = SENTENCE_FILES
    systems = [(str(number), kept_sentences(folder, hypotheses)) for number, folder in enumerate([baseline, *others])]
    tokenize = re.findall(r"tok:([^|]+)", signature)[0]
    metric = BLEU(tokenize=tokenize, force=True, references=[kept_sentences(baseline, references)])
    results = PairedTest(systems, {"BLEU": metric}, None, test_type="bs")()[1]["BLEU"]  # type: ignore[arg-type]
    # Between identical scores, sacreBLEU's strict comparison gives its smallest p-value instead of 1.
    return [1.0 if result.score == results[0].score else result.p_value for result in results[1:]]  # type: ignore
