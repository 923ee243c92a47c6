"""All that one command asks for, in order: the trials, the first seeds, and the seeds that a margin adds."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ...data_prep.prepared import Prepared
from ...errors import UserError
from ...results import design
from ...results.design import BASELINE, Design, Stages
from ...results.result import FAILED, Result
from ..planning import plan
from ..planning.plan import Variant
from ..planning.request import Request
from ..planning.run import Run
from .seeds import second_stage
from .tuning import Search

TRIALS_A_KEY = 3  # besides the first, in a typical search: one to each side, and one further out

# Gives the results of these runs, in their order. It is also told how many runs are expected after them.
Obtain = Callable[[list[Run], int], list[Result]]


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
        own = Design([search.outcome() for search in self.searches])
        if request.margin:
            own = replace(
                own, stages={r.planned.comparison: Stages(request.margin, request.seeds) for r in self.shared}
            )
        design.add(request.out, own)
        # An earlier command's margin may have chosen these seeds.
        own = replace(own, stages=design.read([request.out]).stages, baseline=request.baseline or BASELINE)
        results = obtain(plan.runs(request, variants, self.data) if self.searches else self.shared, 0)
        if not request.margin or any(result.status == FAILED for result in results):
            return results, own
        if seeds := second_stage(results, own, request.margin, request.max_seeds):
            results += obtain(plan.runs(request, variants, self.data, seeds), 0)
        return results, own

    def _tune(self, obtain: Obtain) -> None:
        expected = self.expected
        trials_left = expected.trials
        while trials := self.next_trials():
            trials_left = max(trials_left - len(trials), 0)
            results = obtain(trials, trials_left + expected.shared + expected.tuned)
            if failed := [run for run, result in zip(trials, results, strict=True) if result.status == FAILED]:
                raise UserError(f"No value can be chosen while a trial fails: {failed[0].title}.")
            by_name = {result.run: result for result in results}
            for search in self.searches:
                for point, run in search.wanted().items():
                    search.record(point, by_name[run.planned.run])
