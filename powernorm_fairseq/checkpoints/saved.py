"""The checkpoints in a run's folder: which to resume from, which to average, and which to keep."""

import re
import shutil
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..errors import UserError
from ..files import replacing

LAST = "checkpoint_last.pt"


class Checkpoint(NamedTuple):
    updates: int
    epochs: int  # finished
    seconds: float
    path: Path


def load(path: Path) -> dict[str, Any]:
    """Before version 1.6, PyTorch wrote no zip files, and only those can be mapped."""
    return torch.load(path, map_location="cpu", mmap=zipfile.is_zipfile(path), weights_only=True)


def read(path: Path) -> dict[str, Any]:
    """A file that the user named, and that may be anything."""
    if not path.is_file():
        raise UserError(f"{path} is a folder, not a checkpoint." if path.exists() else f"{path} does not exist.")
    try:
        state = load(path)
    except Exception as error:  # unpickling other bytes can raise anything
        unsafe = re.search(r"Unsupported global: GLOBAL (\S+)", str(error))
        cause = f"holds a {unsafe[1]}, which is not safe to load" if unsafe else "is not a whole checkpoint"
        raise UserError(f"{path} {cause}.") from None
    if not isinstance(state, dict) or not {"model", "optimizer_history"} <= state.keys():
        raise UserError(f"{path} is not a fairseq checkpoint.")
    return state


def intact(folder: Path) -> list[Checkpoint]:
    """Oldest first, one for each number of updates. fairseq copies some in place, so a kill can cut one short."""
    found = {}
    for path in _written_by_fairseq(folder):
        if path.suffix == ".pt" and "best" not in path.name and zipfile.is_zipfile(path):
            state = load(path)
            updates, extra = state["optimizer_history"][-1]["num_updates"], state["extra_state"]
            epochs = extra["train_iterator"]["epoch"] - 1
            found[updates] = Checkpoint(updates, epochs, float(extra["previous_training_time"]), path)
    return sorted(found.values())


def restore_last(folder: Path, saved: list[Checkpoint]) -> None:
    """Make the file that fairseq resumes from the newest intact one."""
    if not saved:
        (folder / LAST).unlink(missing_ok=True)
    elif saved[-1].path.name != LAST:
        with replacing(folder / LAST) as temporary:
            shutil.copyfile(saved[-1].path, temporary)


def prune(folder: Path) -> None:
    """Keep the last checkpoint, to train on from, and the average, which was scored."""
    for path in _written_by_fairseq(folder):
        if path.name != LAST:
            path.unlink()


def _written_by_fairseq(folder: Path) -> list[Path]:
    pattern = r"checkpoint(\d+|_\d+_\d+|_best|_last)\.pt(.*\.tmp)?"
    return sorted(path for path in folder.iterdir() if re.fullmatch(pattern, path.name))
