"""The rule by which every norm is tuned. A point says, for each key, how often its first value has been doubled."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ...results.design import tolerable

Point = tuple[int, ...]

REACH = 3  # doublings from the best, through values that are nearly as good


@dataclass
class Climb:
    keys: int
    allowed: Callable[[Point], bool]
    losses: dict[Point, float] = field(default_factory=dict)  # infinite for a trial that diverged

    @property
    def best(self) -> Point:
        """Of equally good ones, the nearest to the start."""
        start = (0,) * self.keys
        return min(self.losses, key=lambda point: (self.losses[point], sum(map(abs, point)), point), default=start)

    def wanted(self) -> list[Point]:
        """The next trials. There are none once the best has a clearly worse one to each side, or a limit."""
        around = [self.best, *(point for _, point in self._borders(REACH))] if self.keys else []
        return [point for point in around if point not in self.losses and self.allowed(point)]

    def at_limit(self) -> set[int]:
        """The keys along which the search had to stop before it found a clearly worse value to each side."""
        stopped = {key for key, point in self._borders(1) if not self.allowed(point)}
        ends = [(key, self.losses[point]) for key, point in self._borders(REACH) if point in self.losses]
        return stopped | {key for key, loss in ends if tolerable(loss, self.losses[self.best])}

    def _borders(self, reach: int) -> Iterator[tuple[int, Point]]:
        """Along each key and to each side of the best, the first point that is not known to be about as good.

        So noise on a flat optimum does not end a search, and nor do values that all diverge or all score zero.
        """
        best = self.best
        for key, side in itertools.product(range(self.keys), (-1, 1)):
            for steps in itertools.count(1):
                point = (*best[:key], best[key] + side * steps, *best[key + 1 :])
                if point not in self.losses:
                    break
                loss, lowest = self.losses[point], self.losses[best]
                if loss != lowest and not (steps < reach and tolerable(loss, lowest)):
                    break
            yield key, point
