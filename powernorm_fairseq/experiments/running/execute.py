"""Carry out one run: train, average, score. Each step leaves its mark, so a second attempt goes on from there."""

import json
import math
import shlex
import socket
import subprocess
from dataclasses import replace
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ... import __version__, hardware
from ...checkpoints import saved as checkpoints
from ...checkpoints.average import average
from ...files import write_text
from ...results.evidence import keep_sentences
from ...results.history import History
from ...results.metrics import METRICS, IncompleteOutput
from ...results.records import DIVERGED, FAILED, FORMAT, IN_WARMUP, OK, RESULT, UNFINISHED, Row, read_result
from ..planning import recipe
from ..planning.run import Run, short_path
from . import progress
from .process import CommandFailed, run_fairseq
from .twins import borrow_training

FIRST_START_ONLY = ("checkpoint.restore_file", "checkpoint.reset_")
TRAINED = ".trained"  # marks the end of training, which patience or a time limit may bring short of its limits


class Rank(NamedTuple):
    """This process's place, when a launcher starts one for each device."""

    number: int
    device: int
    address: str


def finished(run: Run) -> Row | None:
    row = read_result(run.folder)
    return History(run.folder).judged(row) if row and row["status"] not in (FAILED, UNFINISHED) else None


def execute(run: Run, rank: Rank | None = None) -> Row:
    run.folder.mkdir(parents=True, exist_ok=True)
    if rank and rank.number > 0:  # rank 0 does everything but its share of the training
        if not finished(run) and not _is_trained(run, checkpoints.intact(run.folder)):
            run_fairseq(_train_commands(run, rank), run.folder / f"train.rank{rank.number}.log", gpu=run.gpu)
        return {}
    lock = FileLock(run.folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Another command is at work on {run.title}; waiting for it.", flush=True)
        lock.acquire()
    try:
        return finished(run) or _attempt(run, rank)
    finally:
        lock.release()


def _attempt(run: Run, rank: Rank | None) -> Row:
    row = {**run.row, "status": UNFINISHED, "hardware": hardware.describe(run.gpu), "commit": commit()}

    def record() -> None:
        content = {"format": FORMAT, "row": row, "settings": run.settings}
        write_text(run.folder / RESULT, json.dumps(content, indent=1))

    record()
    try:
        saved = _train(run, rank, row)
        row |= _where_trained(run) | {"updates": saved[-1].updates, "train_seconds": round(saved[-1].seconds, 1)}
        if not run.model_file.exists():  # if it does, its checkpoints may have been pruned
            average([checkpoint.path for checkpoint in saved[-run.averaged :]], run.model_file)
        history = History(run.folder)
        row |= _scores(run) | history.summary()
        row["status"] = IN_WARMUP if row["updates"] <= run.norm_warmup else OK
        row = history.judged(row)
        if not math.isfinite(row["valid"] + row["test"]):
            row |= {"status": DIVERGED, "valid": None, "test": None}
    except CommandFailed as error:
        row |= {"status": DIVERGED if "FloatingPointError" in error.cause else FAILED, "error": str(error)}
    except IncompleteOutput as error:
        row |= {"status": FAILED, "error": f"{error} (see the logs in {run.folder})"}
    record()
    if row["status"] != FAILED:
        checkpoints.prune(run.folder)
    return row


def _is_trained(run: Run, saved: list[checkpoints.Checkpoint]) -> bool:
    """Asked to resume a finished run, fairseq would train one update too many."""
    return bool(saved) and (_share_saved(run, saved) == 1 or (run.folder / TRAINED).exists())


def _share_saved(run: Run, saved: list[checkpoints.Checkpoint]) -> float:
    return progress.share_done(run, saved[-1].updates, saved[-1].epochs) if saved else 0


def _train(run: Run, rank: Rank | None, row: Row) -> list[checkpoints.Checkpoint]:
    saved, log = checkpoints.intact(run.folder), run.folder / "train.log"
    checkpoints.restore_last(run.folder, saved)
    if _is_trained(run, saved):
        return saved
    run.model_file.unlink(missing_ok=True)
    write_text(run.folder / "commands.sh", "".join(f"{line}\n" for line in command_lines(run)))
    others_wait = rank is not None and run.processes > 1
    if not (twin := None if others_wait else borrow_training(run)):
        with progress.bar(f"{run.title}, training", 1, _share_saved(run, saved)) as shown:
            commands = _train_commands(run, rank)
            run_fairseq(commands, log, lambda line: progress.follow_training(run, shown, line), run.gpu)
    if not (saved := checkpoints.intact(run.folder)):
        raise CommandFailed("fairseq ended without saving a checkpoint", log)
    write_text(run.folder / TRAINED, json.dumps({column: (twin or row)[column] for column in ("hardware", "commit")}))
    return saved


def _where_trained(run: Run) -> Row:
    """Scoring may come later, or elsewhere."""
    mark = run.folder / TRAINED
    return json.loads(mark.read_text(encoding="utf-8") or "{}") if mark.exists() else {}


def _train_commands(run: Run, rank: Rank | None) -> list[list[str]]:
    """One for each process on this machine. fairseq's own spawning starts none on a CPU."""
    if (run.folder / checkpoints.LAST).exists():  # what fine-tuning starts from must not undo a resume
        run = replace(run, settings={k: v for k, v in run.settings.items() if not k.startswith(FIRST_START_ONLY)})
    if run.processes == 1:
        return [run.train_command()]
    if rank is None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    ranks = [rank] if rank else [Rank(number, number, address) for number in range(run.processes)]
    return [
        [
            *run.train_command(),
            "--distributed-no-spawn",
            "--distributed-init-method",
            place.address,
            "--distributed-rank",
            str(place.number),
            "--device-id",
            str(place.device),
        ]
        for place in ranks
    ]


def command_lines(run: Run) -> list[str]:
    evaluations = [run.evaluate_command(split) for split in ("valid", "test")]
    averaging = [
        "powernorm",
        "average",
        short_path(run.folder),
        "--last",
        str(run.averaged),
        "--output",
        short_path(run.model_file),
    ]
    *others, first = reversed([shlex.join(command) for command in _train_commands(run, None)])
    return [*(f"{line} &" for line in others), first, *map(shlex.join, [averaging, *evaluations])]


def _scores(run: Run) -> Row:
    columns: dict[str, Any] = {}
    for split in ("valid", "test"):
        log = run.folder / f"{split}.log"
        log.unlink(missing_ok=True)
        with progress.bar(f"{run.title}, scoring {split}", len(run.data.lengths(split))) as shown:
            command = run.evaluate_command(split)
            output = run_fairseq([command], log, lambda line: shown.update(line.startswith("T-")), run.gpu)  # noqa: B023
        for prefix, metric in zip(("", "second_"), run.data.metrics, strict=False):
            score = METRICS[metric].compute(output, run.data, split)
            if score.sentences and (split, prefix) == ("test", ""):
                keep_sentences(run.folder, *score.sentences)
            columns |= {
                f"{prefix}metric": metric,
                f"{prefix}{split}": score.value,
                f"{prefix}signature": score.signature,
            }
    return columns


def commit() -> str:
    """Of the checkout that this runs from; the version, if it is installed without one."""
    root = recipe.PACKAGE.parent
    if not (root / ".git").exists():
        return f"v{__version__}"
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=10", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or f"v{__version__}"
