"""Progress bars that follow fairseq's log."""

import sys
from typing import Any

from tqdm import tqdm

from ...results.history import logged_statistics
from ..planning.run import Run

BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"


class _Logged(tqdm):
    """For a log file, where a bar cannot be drawn over: whole lines, without the codes that move a cursor."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # an empty one would wipe the bar
            print(self, file=sys.stderr, flush=True)


def bar(description: str, total: float, initial: float = 0) -> tqdm:
    options: dict[str, Any] = {"desc": description, "total": total, "initial": initial, "bar_format": BAR}
    if sys.stderr.isatty():
        return tqdm(leave=False, miniters=0, **options)
    return _Logged(leave=False, miniters=0, mininterval=60, maxinterval=60, delay=60, **options)


def share_done(run: Run, updates: float, epochs: float) -> float:
    """Training ends at whichever limit comes first."""
    limits = ((updates, run["optimization.max_update"]), (epochs, run["optimization.max_epoch"]))
    return min(max((done / limit for done, limit in limits if limit), default=0), 1)


def follow_training(run: Run, shown: tqdm, line: str) -> None:
    statistics = logged_statistics(line)
    if "update" in statistics:  # which is the epoch, with its fraction
        shown.set_postfix_str(f"loss {statistics['loss']}", refresh=False)
        shown.update(share_done(run, float(statistics["num_updates"]), statistics["update"]) - shown.n)
