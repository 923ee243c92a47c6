"""Twins are runs whose training is the same, as in a sweep over the beam size. Only the first has to be trained."""

import shutil
from pathlib import Path

from ..diagnostics import log_file
from . import checkpoints
from .files import replacing
from .identity import EVAL_BATCH_STATS, identity
from .records import IN_WARMUP, OK, RESULT, Row, read_stored
from .run import Run


def borrow_training(run: Run) -> Row:
    """Copy a finished twin's training into the run's folder. Returns the columns that describe it, if there is one."""
    prefix = run.folder.name.rpartition("-")[0]
    for folder in sorted(path.parent for path in run.folder.parent.glob(f"{prefix}-*/{RESULT}")):
        if row := _row_of_twin(run, folder):
            # The last checkpoint makes a run count as trained, so it comes once the others are there.
            for name in ("train.log", log_file.NAME, run.model_file.name, checkpoints.LAST):
                if (folder / name).exists():
                    with replacing(run.folder / name) as temporary:
                        shutil.copyfile(folder / name, temporary)
            return {column: row[column] for column in ("hardware", "commit")}
    return {}


def _row_of_twin(run: Run, folder: Path) -> Row | None:
    row, theirs = read_stored(folder)
    shared = {key: value for key, value in run.settings.items() if key not in run.ignored_in_training}
    own = {key: value for key, value in theirs.items() if key in run.ignored_in_training}
    is_twin = folder.name.endswith(identity(shared | own, run.data))
    has_model = all((folder / name).exists() for name in (run.model_file.name, checkpoints.LAST))
    # Version 0.1 kept this setting in the checkpoint, from where it would reach a run that didn't ask for it.
    carries_over = own.get(EVAL_BATCH_STATS) and not run[EVAL_BATCH_STATS]
    return row if is_twin and has_model and row["status"] in (OK, IN_WARMUP) and not carries_over else None
