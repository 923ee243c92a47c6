"""Progress bars that follow fairseq's log."""

import json
import sys
from typing import Any

from tqdm import tqdm

from .run import Run

BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"


def bar(description: str, total: float, initial: float = 0) -> tqdm:
    seconds = 0.2 if sys.stderr.isatty() else 60  # a cluster's log file needs few lines
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        bar_format=BAR,
        leave=False,
        mininterval=seconds,
        maxinterval=seconds,
        miniters=0,
        delay=0 if sys.stderr.isatty() else seconds,
    )


def share_done(run: Run, updates: float, epochs: float) -> float:
    """Training ends at whichever limit comes first."""
    limits = ((updates, run["optimization.max_update"]), (epochs, run["optimization.max_epoch"]))
    return min(max((done / limit for done, limit in limits if limit), default=0), 1)


def logged_statistics(line: str) -> dict[str, Any]:
    """What one line of fairseq's JSON log reports, if anything."""
    _, found, text = line.partition(' | {"epoch"')
    try:
        return json.loads('{"epoch"' + text) if found else {}
    except ValueError:  # cut short by a kill, or run together with another process's line
        return {}


def follow_training(run: Run, shown: tqdm, line: str) -> None:
    statistics = logged_statistics(line)
    if "update" in statistics:  # which is the epoch, with its fraction
        shown.set_postfix_str(f"loss {statistics['loss']}", refresh=False)
        shown.update(share_done(run, float(statistics["num_updates"]), statistics["update"]) - shown.n)
