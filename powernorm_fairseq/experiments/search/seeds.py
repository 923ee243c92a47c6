"""How many seeds a margin takes, by Stein's two stages.

The number depends on the first seeds' spread alone, never on which norm is ahead. So the intervals keep their coverage.
"""

from ...results.design import Design
from ...results.lines import Line, lines_of
from ...results.result import Result


def seeds_needed(lines: list[Line], margin: float, limit: int) -> int:
    """Every norm gets as many, so the noisiest difference decides."""
    # No number of seeds would give a verdict on a norm that has diverged.
    differences = (line.difference for line in lines if line.all_ok)
    return min(max((difference.pairs_for(margin) for difference in differences if difference), default=0), limit)


def second_stage(first: list[Result], design: Design, margin: float, limit: int) -> list[int]:
    """The seeds to add."""
    seeds = {result.seed for result in first}
    needed = seeds_needed(lines_of(first, design), margin, limit)
    return [max(seeds) + number for number in range(1, needed - len(seeds) + 1)]
