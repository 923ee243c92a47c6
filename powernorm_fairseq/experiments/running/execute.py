"""Carry out the runs that share one model: train it unless that has been done, and score it for each."""

import logging
import math
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

from filelock import FileLock, Timeout

from ... import hardware
from ...checkpoints.saved import LAST, REESTIMATED
from ...diagnostics import log_file
from ...files import write_text
from ...provenance import commit
from ...results import runs_csv
from ...results.evidence import SENTENCE_FILES, SOURCE_FILE
from ...results.metrics import IncompleteOutput
from ...results.result import DIVERGED, FAILED, IN_WARMUP, OK, Result
from ..planning.run import Run
from .process import POLL_SECONDS, CommandFailed, Worker
from .score import score, stored_scores
from .train import Rank, stored_training, train, train_commands

logger = logging.getLogger(__name__)


def finished(run: Run) -> Result | None:
    result = Result.load(run.folder)
    return result if result and result.is_final else None


def is_finished(run: Run) -> bool:
    """Without reading its logs."""
    result = Result.stored(run.folder)
    return result is not None and result.is_final


def execute(runs: list[Run], worker: Worker, rank: Rank | None = None) -> list[Result]:
    """Each result is added to runs.csv at once, so that it is there even if the command that asked is long gone."""
    results: list[Result] = []
    with _turn(runs[0], worker):
        for run in runs:
            failure = next((r.error for r in results if r.status == FAILED and not stored_training(run)), "")
            results.append(finished(run) or _attempt(run, worker, rank, failure))
            runs_csv.add(run.record, results[-1:])
    return results


def command_lines(run: Run) -> list[str]:
    *others, first = reversed([shlex.join(command) for command in train_commands(run)])
    afterwards = [
        run.average_command(),
        *[run.reestimate_command()] * bool(run.reestimate),
        *map(run.evaluate_command, run.splits),
    ]
    return [*(f"{line} &" for line in others), first, *map(shlex.join, afterwards)]


@contextmanager
def _turn(run: Run, worker: Worker) -> Iterator[None]:
    run.model_folder.mkdir(parents=True, exist_ok=True)
    lock, announced = FileLock(run.model_folder / ".lock"), False
    while not lock.is_locked:
        try:
            lock.acquire(timeout=POLL_SECONDS)
        except Timeout:
            worker.check_wanted()
            if not announced:
                logger.warning(f"Another command is at work on the model of {run.title}; waiting for it.")
            announced = True
    try:
        yield
    finally:
        lock.release()


def _attempt(run: Run, worker: Worker, rank: Rank | None, failure: str) -> Result:
    """`failure` is why the model's training has just failed for another run, if it has."""
    result = replace(run.planned, hardware=hardware.describe(run.gpu, worker.threads), commit=commit())
    run.folder.mkdir(parents=True, exist_ok=True)
    _link_files(run)
    write_text(run.folder / "commands.sh", "".join(f"{line}\n" for line in command_lines(run)))
    result.save(run.folder, run.settings)
    try:
        result = replace(result, status=FAILED, error=failure) if failure else _completed(result, run, worker, rank)
    except CommandFailed as error:
        result = replace(result, status=FAILED, error=str(error))
    except IncompleteOutput as error:
        result = replace(result, status=FAILED, error=f"{error} (see the logs in {run.folder})")
    for link in run.folder.iterdir():
        if not link.exists():
            link.unlink()
    result.save(run.folder, run.settings)
    return result


def _completed(result: Result, run: Run, worker: Worker, rank: Rank | None) -> Result:
    training = stored_training(run) or train(run, worker, rank)
    result = replace(result, **asdict(training))
    scores = {} if training.error else stored_scores(run) or score(run, worker)
    if not scores or not all(math.isfinite(scores[split]) for split in run.splits):
        return replace(result, status=DIVERGED)
    result = replace(result, status=OK, **scores).with_history(run.folder).summed_up()
    return (
        replace(result, status=IN_WARMUP)
        if result.status == OK and (training.best_update or 0) <= run.norm_warmup
        else result
    )


def _link_files(run: Run) -> None:
    """Before they exist, so that a report can follow a run that is unfinished."""
    of_model = [run.model_folder / name for name in ("train.log", log_file.NAME, LAST, run.model_file.name)]
    logs = (f"{split}.log" for split in run.splits)
    of_score = [run.score_folder / name for name in (*logs, *SENTENCE_FILES, SOURCE_FILE, REESTIMATED)]
    for target in (*of_model, *of_score):
        if not os.path.lexists(link := run.folder / target.name):
            link.symlink_to(os.path.relpath(target, run.folder))
