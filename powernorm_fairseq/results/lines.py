"""Runs sorted into lines: a norm over its seeds, beside the runs that it is measured against, with a verdict."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from .design import Design, Stages, Tuning
from .evidence import Difference, paired_difference, survive_holm
from .metrics import METRICS
from .result import OK, Result, grouped, numbers


@dataclass
class Line:
    """Runs that differ in nothing but their seed. Only such are ever averaged."""

    seeds: list[Result]
    baseline: list[Result]
    setting: dict[str, str]  # what tells this line's comparison from the table's others
    comparison: int = 0  # its number in the table
    version: str = ""  # the hash of its model, if the norm's code has changed between runs of this comparison
    tuning: Tuning | None = None  # if each norm of its comparison has its own best values
    stages: Stages | None = None
    margin: float | None = None  # a smaller difference does not matter
    # These two are set by `judge`.
    supported: bool = False
    verdict: str = ""

    @property
    def norm(self) -> str:
        return self.seeds[0].norm

    @cached_property
    def difference(self) -> Difference | None:
        ours, theirs = (
            {row.seed: score for row in rows for score in numbers([row], "test")}
            for rows in (self.seeds, self.baseline)
        )
        by_seed = {seed: score - theirs[seed] for seed, score in ours.items() if seed in theirs}
        if not by_seed or self.seeds == self.baseline:
            return None
        first = [by_seed[seed] for seed in self.stages.first_seeds if seed in by_seed] if self.stages else []
        return paired_difference(list(by_seed.values()), first if len(first) > 1 else None)

    @property
    def all_paired(self) -> bool:
        """If not, the difference is not that of the two means."""
        scored = [len(numbers(rows, "test")) for rows in (self.seeds, self.baseline)]
        return self.difference is not None and scored == [self.difference.pairs] * 2

    @property
    def all_ok(self) -> bool:
        return all(row.status == OK for row in self.seeds + self.baseline)

    @property
    def status(self) -> str:
        others = Counter(row.status for row in self.seeds if row.status != OK)
        return "; ".join(f"{count} of {len(self.seeds)} {status}" for status, count in others.items()) or OK

    def against(self, other: "Line") -> "Line":
        return replace(self, baseline=other.seeds, supported=False, verdict="")


def lines_of(rows: list[Result], design: Design) -> list[Line]:
    """rows: of one corpus, scale and metric. Each comparison's tuned lines follow it."""
    everything = _comparisons(rows)
    tuned = [_tuned(runs, everything, design) for runs in everything]
    # Runs that were made only because a search chose them are no point of a sweep.
    chosen = {id(row) for searches in tuned for search in searches for _, seeds in search for row in seeds}
    kept = [(runs, own) for runs, own in zip(everything, tuned, strict=True) if own or {*map(id, runs)} - chosen]
    groups = []
    for (runs, searches), setting in zip(kept, _settings([runs for runs, _ in kept]), strict=True):
        setting = setting | ({"recipe": "shared"} if any(tuned) else {})
        versions = grouped(runs, lambda row: (row.norm, row.model_hash))
        counts = Counter(seeds[0].norm for seeds in versions)
        groups.append([Line(s, [], setting, version=s[0].model_hash * (counts[s[0].norm] > 1)) for s in versions])
        groups += [[Line(s, [], setting | {"recipe": "tuned"}, tuning=t) for t, s in search] for search in searches]
    name = design.baseline_among(row.norm for row in rows)
    for number, group in enumerate(groups):
        baseline = next((line.seeds for line in reversed(group) if line.norm == name), [])
        for line in group:
            line.comparison, line.baseline = number, baseline
            line.stages = design.stages.get(line.tuning.shared if line.tuning else line.seeds[0].comparison)
            line.margin = design.margin or (line.stages.margin if line.stages else None)
    lines = [line for group in groups for line in group]
    judge(lines)
    return lines


def judge(lines: list[Line]) -> None:
    """Holm's correction is over these lines. Two that compare the same runs count once."""
    compared = (line for line in lines if line.baseline and line.seeds != line.baseline)
    tests = grouped(compared, lambda line: (*map(id, line.seeds + line.baseline),))
    p_values = [same[0].difference.p if same[0].difference else None for same in tests]
    for same, significant in zip(tests, survive_holm(p_values), strict=True):
        for line in same:
            # Leaving out a diverged seed would flatter its norm.
            line.supported = significant and line.all_paired and line.all_ok
            line.verdict = _verdict(line, sum(p is not None for p in p_values))


def _verdict(line: Line, tests: int) -> str:
    difference, margin = line.difference, line.margin
    if len(line.seeds) > 1 and not line.all_ok:
        return "undecided: not every run is ok"
    if not difference or not difference.margin:
        return ""
    if not line.all_paired:
        return "undecided: their seeds differ"
    small = margin is not None and abs(difference.mean) + difference.margin <= margin
    if line.supported:
        better = (difference.mean < 0) == METRICS[line.seeds[0].metric].lower_is_better
        return ("better" if better else "worse") + (f", by less than {margin:g}" if small else "")
    if small:
        return f"equal within {margin:g}"
    if margin is None:
        return "undecided"
    more = max(difference.pairs_to_decide(margin, tests) - difference.pairs, 1)
    return f"undecided: about {more:,} more seed{'s' * (more > 1)}"


def _comparisons(rows: list[Result]) -> list[list[Result]]:
    """A run that was repeated on other hardware is no further seed, so each kind then gets lines of its own."""
    found = []
    for runs in grouped(rows, lambda row: row.comparison):
        repeated = len({row.run for row in runs}) < len(runs)
        found += grouped(runs, lambda row: row.hardware) if repeated else [runs]
    return found


def _tuned(
    shared: list[Result], everything: list[list[Result]], design: Design
) -> list[list[tuple[Tuning, list[Result]]]]:
    """For each set of keys that was tuned from the comparison `shared`: each norm's search, and its runs."""

    def runs_of(tuning: Tuning) -> list[Result]:
        kinds = [runs for runs in everything if runs[0].comparison == tuning.comparison]
        rows = (row for runs in kinds if len(kinds) == 1 or runs[0].hardware == shared[0].hardware for row in runs)
        return [row for row in rows if (row.norm, row.model_hash) == (tuning.norm, tuning.model)]

    found = [(tuning, runs_of(tuning)) for tuning in design.tunings if tuning.shared == shared[0].comparison]
    return grouped((pair for pair in found if pair[1]), lambda pair: tuple(pair[0].keys))


def _settings(comparisons: list[list[Result]]) -> list[dict[str, str]]:
    """For each comparison, the keys that were swept. If those leave two alike, their precision, then their hash."""
    firsts = [rows[0] for rows in comparisons]
    given = [{"model.placement": row.placement} | row.settings for row in firsts]
    swept = [key for key in {key: 0 for keys in given for key in keys} if len({str(g.get(key)) for g in given}) > 1]
    found = [{key: str(keys.get(key, "default")) for key in swept} for keys in given]

    def told_apart(settings: list[dict[str, str]], column: str) -> list[dict[str, str]]:
        if len(set(map(str, settings))) == len(settings) or len({getattr(row, column) for row in firsts}) == 1:
            return settings
        return [setting | {column: str(getattr(row, column))} for setting, row in zip(settings, firsts, strict=True)]

    found = told_apart(found, "precision")
    if len({row.comparison for row in firsts}) < len(firsts):
        found = [setting | {"hardware": row.hardware} for setting, row in zip(found, firsts, strict=True)]
    commits = [sorted({row.commit for row in rows}) for rows in comparisons]
    if (
        not set(commits[0]).intersection(*commits) or len({bool(row.model_name) for row in firsts}) > 1
    ):  # the recipe itself may have changed in between
        names = [", ".join(filter(None, own)) for own in commits]
        found = [setting | {"commit": name} for setting, name in zip(found, names, strict=True)]
    return told_apart(found, "comparison")
