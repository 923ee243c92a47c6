"""The checkpoints in a training's folder: which to resume from, which to average, and which to keep."""

import io
import math
import pickle
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..errors import UserError
from ..files import replacing
from ..plugin.compat import PATIENCE_KEY

LAST, BEST = "checkpoint_last.pt", "checkpoint_best.pt"
AVERAGE, REESTIMATED = "checkpoint_average.pt", "checkpoint_reestimated.pt"  # ours
OLD_FORMAT = pickle.dumps(torch.serialization.MAGIC_NUMBER, 2)  # how a file from before PyTorch 1.6 begins


class Checkpoint(NamedTuple):
    updates: int
    epochs: int  # finished
    seconds: float
    loss: float  # in validation, negated if higher is better; infinite if there is none
    since_best: int  # validations without improvement, if patience is on
    path: Path


def load(path: Path) -> dict[str, Any]:
    return torch.load(path, map_location="cpu", mmap=True, weights_only=True)


def read(path: Path) -> dict[str, Any]:
    """A file that the user named, and that may be anything."""
    if not path.is_file():
        raise UserError(f"{path} is a folder, not a checkpoint." if path.exists() else f"{path} does not exist.")
    with path.open("rb") as file:
        if file.read(len(OLD_FORMAT)) == OLD_FORMAT:
            raise UserError(
                f"{path} has the format of PyTorch before 1.6, which cannot be loaded safely. If you trust the file, "
                "convert it in Python: torch.save(torch.load(OLD, 'cpu', weights_only=False), NEW)"
            )
    try:
        state = load(path)
    except Exception as error:  # unpickling other bytes can raise anything
        unsafe = re.search(r"Unsupported global: GLOBAL (\S+)", str(error))
        cause = f"holds a {unsafe[1]}, which is not safe to load" if unsafe else "is not a whole checkpoint"
        raise UserError(f"{path} {cause}.") from None
    if not isinstance(state, dict) or not {"model", "optimizer_history"} <= state.keys():
        raise UserError(f"{path} is not a fairseq checkpoint.")
    return state


def write(state: dict[str, Any], path: Path) -> None:
    """Through memory: left to write the file itself, `torch.save` reports a full disk as an internal error."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    path.write_bytes(buffer.getbuffer())


def updates_of(state: dict[str, Any]) -> int:
    return state["optimizer_history"][-1]["num_updates"]


def intact(folder: Path, with_best: bool = True) -> list[Checkpoint]:
    """Oldest first, one for each number of updates. fairseq copies some in place, so a kill can cut one short."""
    paths = [path for path in _written_by_fairseq(folder) if path.suffix == ".pt" and (with_best or path.name != BEST)]
    found = {saved.updates: saved for saved in map(_described, filter(zipfile.is_zipfile, paths))}
    return sorted(found.values())


def _described(path: Path) -> Checkpoint:
    state = load(path)
    extra, options = state["extra_state"], (state.get("cfg") or {}).get("checkpoint") or {}
    value, sign = extra.get("val_loss"), -1 if options.get("maximize_best_checkpoint_metric") else 1
    loss = math.inf if value is None or math.isnan(value) else sign * value
    group, *_ = (state.get("last_optimizer_state") or {}).get("param_groups", [{}])
    since_best, epochs = group.get(PATIENCE_KEY, {}).get("num_runs", 0), extra["train_iterator"]["epoch"] - 1
    return Checkpoint(updates_of(state), epochs, float(extra["previous_training_time"]), loss, since_best, path)


def up_to_best(saved: list[Checkpoint]) -> list[Checkpoint]:
    """Those until the one that validated best. Of equals, as of those without validation, that is the latest."""
    best = min(reversed(saved), key=lambda checkpoint: checkpoint.loss, default=None)
    return saved[: saved.index(best) + 1] if best else []


def restore(folder: Path, saved: list[Checkpoint]) -> None:
    """Make fairseq's copies of the last and the best checkpoint whole again."""
    for name, candidates in {LAST: saved, BEST: up_to_best(saved)}.items():
        copy = folder / name
        if not candidates:
            copy.unlink(missing_ok=True)
        elif not zipfile.is_zipfile(copy) or updates_of(load(copy)) != candidates[-1].updates:
            with replacing(copy) as temporary:
                shutil.copyfile(candidates[-1].path, temporary)


def prune(folder: Path) -> None:
    """Keep the last checkpoint, to train on from, and the average, which is scored."""
    for path in _written_by_fairseq(folder):
        if path.name != LAST:
            path.unlink()


def _written_by_fairseq(folder: Path) -> list[Path]:
    pattern = r"checkpoint(\d+|_\d+_\d+|_best|_last)\.pt(.*\.tmp)?"
    return sorted(path for path in folder.iterdir() if re.fullmatch(pattern, path.name))
