"""Progress bars that follow fairseq's log."""

import sys
from typing import Any

from tqdm import tqdm

from ...results.history import logged_statistics
from ..planning.run import Run

BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"


def bar(description: str, total: float, initial: float = 0) -> tqdm:
    options: dict[str, Any] = {"bar_format": BAR}
    if not sys.stderr.isatty():  # a cluster's log file gets a line a minute
        options = {"bar_format": BAR + "\n", "mininterval": 60, "maxinterval": 60, "delay": 60}
    return tqdm(desc=description, total=total, initial=initial, leave=False, miniters=0, **options)


def share_done(run: Run, updates: float, epochs: float) -> float:
    """Training ends at whichever limit comes first."""
    limits = ((updates, run["optimization.max_update"]), (epochs, run["optimization.max_epoch"]))
    return min(max((done / limit for done, limit in limits if limit), default=0), 1)


def follow_training(run: Run, shown: tqdm, line: str) -> None:
    statistics = logged_statistics(line)
    if "update" in statistics:  # which is the epoch, with its fraction
        shown.set_postfix_str(f"loss {statistics['loss']}", refresh=False)
        shown.update(share_done(run, float(statistics["num_updates"]), statistics["update"]) - shown.n)
