"""Train a run's model and average its checkpoints. Each step leaves its mark, so a second attempt can go on."""

import socket
import time
import zipfile
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from ... import hardware
from ...checkpoints import saved as checkpoints
from ...files import read_record, write_record
from ...provenance import commit
from ...results.history import History
from ..planning.run import Run
from . import progress
from .process import CommandFailed, Worker

RECORD = "model.json"
TRAINED = ".trained"  # marks the end of training, which a time limit may bring short of its other limits
FIRST_START_ONLY = ("checkpoint.restore_file", "checkpoint.reset_")


class Rank(NamedTuple):
    """This process's place, when a launcher starts one for each device."""

    number: int
    device: int
    address: str


@dataclass(frozen=True)
class Training:
    """How a model came about. These are columns of each run that uses it."""

    hardware: str
    commit: str
    updates: int | None = None
    best_update: int | None = None  # of the newest checkpoint in the average
    train_seconds: float | None = None
    error: str = ""  # if it diverged


def stored_training(run: Run) -> Training | None:
    record = read_record(run.model_folder / RECORD, "training")
    return Training(**record["training"]) if record else None


def forget_if_lost(run: Run) -> None:
    """A model whose average is gone must be trained anew, since the checkpoints that made it have been pruned."""
    training, last = stored_training(run), run.model_folder / checkpoints.LAST
    if training and not training.error and not zipfile.is_zipfile(run.model_file):
        if last.exists():
            last.rename(last.with_suffix(f".{time.time_ns()}.pt"))
        for name in (TRAINED, RECORD):
            (run.model_folder / name).unlink(missing_ok=True)


def train(run: Run, worker: Worker, rank: Rank | None) -> Training:
    folder, log = run.model_folder, run.model_folder / "train.log"
    here = Training(hardware.describe(run.gpu, worker.threads), commit())
    saved = checkpoints.intact(folder)
    checkpoints.restore(folder, saved)
    if not _is_trained(run, saved):
        try:
            with progress.bar(f"{run.title}, training", 1, _share_saved(run, saved)) as shown:
                worker.run(train_commands(run, rank), log, lambda line: progress.follow_training(run, shown, line))
        except CommandFailed as error:
            if "FloatingPointError" not in error.cause:
                raise
            return _finish(run, replace(here, error=str(error)))
        saved = checkpoints.intact(folder)
        if not saved or saved[-1].updates < max(History(folder).curve("train_loss", "train_num_updates"), default=0):
            raise CommandFailed("fairseq ended without saving its last checkpoint", log)
        write_record(folder / TRAINED, {"training": asdict(here)})
    # Averaging may come later, or elsewhere.
    training = Training(**mark["training"]) if (mark := read_record(folder / TRAINED, "training")) else here
    run.model_file.unlink(missing_ok=True)
    worker.run([run.average_command()], log)
    best = checkpoints.updates_of(checkpoints.load(run.model_file))
    return _finish(
        run, replace(training, updates=saved[-1].updates, best_update=best, train_seconds=round(saved[-1].seconds, 1))
    )


def train_share(run: Run, worker: Worker, rank: Rank) -> None:
    """All that a rank other than the first does."""
    if not stored_training(run) and not _is_trained(run, checkpoints.intact(run.model_folder)):
        worker.run(train_commands(run, rank), run.model_folder / f"train.rank{rank.number}.log")


def _finish(run: Run, training: Training) -> Training:
    write_record(run.model_folder / RECORD, {"training": asdict(training)})
    checkpoints.prune(run.model_folder)
    return training


def _is_trained(run: Run, saved: list[checkpoints.Checkpoint]) -> bool:
    """Asked to resume a finished run, fairseq would train on."""
    if not saved:
        return False
    out_of_patience = 0 < run["checkpoint.patience"] <= saved[-1].since_best
    return out_of_patience or _share_saved(run, saved) == 1 or (run.model_folder / TRAINED).exists()


def _share_saved(run: Run, saved: list[checkpoints.Checkpoint]) -> float:
    return progress.share_done(run, saved[-1].updates, saved[-1].epochs) if saved else 0


def train_commands(run: Run, rank: Rank | None = None) -> list[list[str]]:
    """One for each process on this machine. fairseq's own spawning starts none on a CPU."""
    if (run.model_folder / checkpoints.LAST).exists():  # what fine-tuning starts from must not undo a resume
        run = replace(run, settings={k: v for k, v in run.settings.items() if not k.startswith(FIRST_START_ONLY)})
    if run.processes == 1:
        return [run.train_command()]
    if rank is None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    ranks = [rank] if rank else [Rank(number, number, address) for number in range(run.processes)]
    flags = "--distributed-no-spawn --distributed-rank {} --device-id {} --distributed-init-method {}"
    return [[*run.train_command(), *flags.format(*place).split()] for place in ranks]
