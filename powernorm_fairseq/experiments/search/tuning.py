"""One norm's search for its best values: the trials that its climb asks for, and what they showed."""

import math

from ...data_prep.prepared import Prepared
from ...errors import UserError
from ...norms.registry import all_options
from ...results.design import Trial, Tuning
from ...results.metrics import METRICS
from ...results.result import IN_WARMUP, OK, Result
from ..planning import plan
from ..planning.plan import Variant
from ..planning.request import Request
from ..planning.run import Run
from .climb import Climb, Point


def starting_values(variant: Variant, keys: list[str]) -> dict[str, float]:
    """Without the options that this norm does not have."""
    found = {}
    for key in keys:
        if not (values := plan.values_of(variant, key)):
            continue
        if len(values) > 1 or type(values[0]) not in (int, float) or not 0 < values[0] < math.inf:
            has = " and ".join(map(str, values))
            raise UserError(f"Tuning scales one positive number, but {key} is {has}: give {key}=VALUE to start from.")
        found[key] = values[0]
    return found


def scaled(key: str, start: float, doublings: int) -> float:
    if not doublings:
        return start
    factor, option = 2.0**doublings, all_options().get(key.removeprefix("model.norm_"))
    value = start * factor
    if key.endswith(("dropout", "layerdrop", "label_smoothing")) or (option and option.proportion):
        value /= value + 1 - start  # its odds have been scaled, so it stays below 1
    return round(value) if isinstance(start, int) else float(f"{value:.6g}")


class Search:
    def __init__(self, request: Request, variant: Variant, data: Prepared) -> None:
        self.request, self.variant, self.data = request, variant, data
        self.start = starting_values(variant, request.tune)
        self._trials: dict[str, Run | None] = {}
        self.origin = plan.trial(request, variant, data)
        self.start = {key: value for key, value in self.start.items() if self._has_effect(key)}
        self.climb = Climb(len(self.start), self._is_allowed)
        self.scores: dict[Point, float | None] = {}

    def wanted(self) -> dict[Point, Run]:
        return {point: run for point in self.climb.wanted() if (run := self._trial(self._values(point)))}

    def record(self, point: Point, result: Result) -> None:
        score = result.valid if result.status in (OK, IN_WARMUP) else None
        sign = 1 if METRICS[result.metric].lower_is_better else -1
        self.scores[point], self.climb.losses[point] = score, math.inf if score is None else sign * score

    def chosen(self) -> Variant:
        return self._variant(self._values(self.climb.best))

    def outcome(self) -> Tuning:
        chosen = plan.trial(self.request, self.chosen(), self.data).planned
        return Tuning(
            norm=self.variant.norm,
            keys=self.request.tune,
            metric=chosen.metric,
            shared=self.origin.planned.comparison,
            comparison=chosen.comparison,
            model=chosen.model_hash,
            chosen=self._values(self.climb.best),
            at_limit=[key for number, key in enumerate(self.start) if number in self.climb.at_limit()],
            trials=[Trial(self._values(point), score) for point, score in sorted(self.scores.items())],
        )

    def _values(self, point: Point) -> dict[str, float]:
        return {key: scaled(key, start, steps) for (key, start), steps in zip(self.start.items(), point, strict=True)}

    def _variant(self, values: dict[str, float]) -> Variant:
        """A value that is as it was is not named, so that the run is the shared recipe's own."""
        moved = {key: value for key, value in values.items() if value != self.start[key]}
        return plan.variant_of(self.request, self.variant.norm, self.variant.overrides | moved)

    def _trial(self, values: dict[str, float]) -> Run | None:
        """None if no model can be built with these values."""
        if (name := str(values)) not in self._trials:
            try:
                self._trials[name] = plan.trial(self.request, self._variant(values), self.data)
            except UserError:
                self._trials[name] = None
        return self._trials[name]

    def _is_allowed(self, point: Point) -> bool:
        values, near = self._values(point), all(2 ** abs(steps) <= self.request.max_factor for steps in point)
        return near and all(values.values()) and self._trial(values) is not None

    def _has_effect(self, key: str) -> bool:
        neighbours = (self._trial({key: scaled(key, self.start[key], steps)}) for steps in (-1, 1))
        return any(run and run.score != self.origin.score for run in neighbours)
