"""All that one command asks for, in order: the trials, the first seeds, and the seeds that a margin adds."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ...data_prep.prepared import Prepared
from ...errors import UserError
from ...results import design
from ...results.design import Design, Stages
from ...results.result import FAILED, Result
from ..planning import plan
from ..planning.plan import Variant
from ..planning.request import Request
from ..planning.run import Run
from .seeds import second_stage
from .tuning import Search

TRIALS_A_KEY = 3  # besides the first, in a typical search: one to each side, and one further out

# Gives the results of these runs, in their order. It is told how many are expected later, and how many may be added.
Obtain = Callable[[list[Run], int, int], list[Result]]


class Expected(NamedTuple):
    """Numbers of runs."""

    trials: int
    shared: int
    tuned: int  # at most, since a norm's best value may be the recipe's
    added: int  # at most, by a margin


class Study:
    def __init__(self, request: Request, variants: list[Variant], data: Prepared) -> None:
        self.request, self.variants, self.data = request, variants, data
        self.shared = plan.runs(request, variants, data)
        self.searches = [Search(request, variant, data) for variant in variants] if request.tune else []
        for key in request.tune:
            if not any(key in search.start for search in self.searches):
                raise UserError(f"tune={key} has nothing to tune: it changes no run of {', '.join(request.norms)}.")

    @property
    def expected(self) -> Expected:
        request, searches = self.request, [search for search in self.searches if search.start]
        trials, seeds = sum(1 + TRIALS_A_KEY * len(search.start) for search in searches), len(request.seeds)
        added = max(request.max_seeds - seeds, 0) if request.margin else 0
        return Expected(trials, len(self.shared), len(searches) * seeds, added * (len(self.variants) + len(searches)))

    def next_trials(self) -> list[Run]:
        return list({run.folder: run for search in self.searches for run in search.wanted().values()}.values())

    def carry_out(self, obtain: Obtain) -> tuple[list[Result], Design]:
        """Each step follows from the results before it, so a command that is repeated retraces its way."""
        request = self.request
        self._tune(obtain)
        variants = [*self.variants, *(search.chosen() for search in self.searches)]
        tunings = [search.outcome() for search in self.searches]
        design.add(request.out, Design(tunings, baseline=request.baseline))
        first = plan.runs(request, variants, self.data) if self.searches else self.shared
        results = obtain(first, 0, self.expected.added)
        margin = None if any(result.status == FAILED for result in results) else request.margin
        if margin:
            stages = {run.planned.comparison: Stages(margin, request.seeds) for run in self.shared}
            design.add(request.out, Design(stages=stages))
        own = replace(design.read([request.out]), tunings=tunings)  # an earlier margin may have chosen these seeds
        if margin and (seeds := second_stage(results, own, margin, request.max_seeds)):
            results += obtain(plan.runs(request, variants, self.data, seeds), 0, 0)
        return results, own

    def _tune(self, obtain: Obtain) -> None:
        expected = self.expected
        trials_left = expected.trials
        while trials := self.next_trials():
            trials_left = max(trials_left - len(trials), 0)
            results = obtain(trials, trials_left + expected.shared + expected.tuned, expected.added)
            if failed := [run for run, result in zip(trials, results, strict=True) if result.status == FAILED]:
                raise UserError(f"No value can be chosen while a trial fails: {failed[0].title}.")
            by_name = {result.run: result for result in results}
            for search in self.searches:
                for point, run in search.wanted().items():
                    search.record(point, by_name[run.planned.run])
