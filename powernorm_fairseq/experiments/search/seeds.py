"""How many seeds a margin takes, by Stein's two stages.

The number depends on the first seeds' spread alone, never on which norm is ahead. So the intervals keep their coverage.
"""

from ...results.design import Design
from ...results.lines import lines_of
from ...results.result import Result


def second_stage(first: list[Result], design: Design, margin: float, limit: int) -> list[int]:
    """The seeds to add. Every norm gets them all, so the noisiest difference decides."""
    seeds = {result.seed for result in first}
    # No number of seeds would give a verdict on a norm that has diverged.
    differences = (line.difference for line in lines_of(first, design) if line.all_ok)
    needed = max((difference.pairs_for(margin) for difference in differences if difference), default=0)
    return [max(seeds) + number for number in range(1, min(needed, limit) - len(seeds) + 1)]
