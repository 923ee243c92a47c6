"""Twins are runs whose training is the same, as in a sweep over the beam size. Only the first has to be trained."""

import shutil
import zipfile
from pathlib import Path

from ...checkpoints import saved as checkpoints
from ...diagnostics import log_file
from ...files import replacing
from ...results.records import RESULT, SCORED, Row, read_stored
from ..planning.identity import EVAL_BATCH_STATS, identity
from ..planning.recipe import Settings
from ..planning.run import Run, short_path

RECORDING = ("model.diagnostics", "model.diagnostics_interval")


def borrow_training(run: Run) -> Row | None:
    """Copy a finished twin's training into the run's folder, if there is one. Returns the twin's row."""
    prefix = run.folder.name.rpartition("-")[0]
    for folder in sorted(path.parent for path in run.folder.parent.glob(f"{prefix}-*/{RESULT}")):
        row, settings = read_stored(folder)
        if row["status"] in SCORED and _is_twin(run, folder, settings) and _has_its_model(run, folder, row):
            print(f"{run.title}: copying the model of {short_path(folder)}, which was trained alike.", flush=True)
            # The last checkpoint makes a run count as trained, so it comes once the others are there.
            for name in ("train.log", log_file.NAME, run.model_file.name, checkpoints.LAST):
                if (folder / name).exists():
                    with replacing(run.folder / name) as temporary:
                        shutil.copyfile(folder / name, temporary)
            return row
    return None


def _is_twin(run: Run, folder: Path, theirs: Settings) -> bool:
    """The folder's name vouches for its data too, which the stored settings don't."""
    shared = {key: value for key, value in run.settings.items() if key not in run.ignored_in_training}
    own = {key: value for key, value in theirs.items() if key in run.ignored_in_training}
    records_alike = all(theirs.get(key) == run.settings.get(key) for key in RECORDING)
    return records_alike and folder.name.endswith(identity(shared | own, run.data))


def _has_its_model(run: Run, folder: Path, row: Row) -> bool:
    """Since it was scored, its checkpoints may have been deleted, cut short or trained on."""
    files = [folder / run.model_file.name, folder / checkpoints.LAST]
    if not all(map(zipfile.is_zipfile, files)) or checkpoints.intact(folder)[-1].updates != row["updates"]:
        return False
    # Some checkpoints hold this setting, from where it would reach a run that didn't ask for it.
    stored = checkpoints.load(files[0])["cfg"]["model"][EVAL_BATCH_STATS.removeprefix("model.")]
    return run[EVAL_BATCH_STATS] or not stored
