"""What `powernorm run` says about its work, before the table."""

import math
import sys

from .. import hardware
from ..experiments.planning import plan
from ..experiments.planning.request import Request
from ..experiments.planning.run import Run, short_path
from ..experiments.running.local import places
from ..experiments.search.study import Study
from ..results.result import OK, RESULT, UNFINISHED, Result, grouped
from .prepare import print_sources


def study(planned: Study) -> None:
    request, data, expected = planned.request, planned.data, planned.expected
    print_sources(data, sys.stdout)
    dropped = f", after dropping {data.dropped:,} empty, over-long or lopsided training pairs" if data.dropped else ""
    counts = (f"{len(data.lengths(split)):,} {split}" for split in ("train", "valid", "test"))
    print(f"Data: {data.label}, with {', '.join(counts)} lines{dropped}.")
    for key in (key for keys in request.axes for key in keys):
        if key.startswith("model.norm_") and not any(plan.values_of(variant, key) for variant in planned.variants):
            print(f"{key} changes nothing, since none of these norms takes it.")
    if request.tune:
        print(
            f"Expecting about {sum(expected) - expected.added} runs: about {expected.trials} trials, "
            f"{expected.shared} runs on the shared recipe, and up to {expected.tuned} with the norms' own best values."
        )
    if expected.added:
        print(f"The margin may add up to {expected.added} runs, at max_seeds={request.max_seeds}.")
    if not request.tune and not request.margin:  # or it is not yet known which runs are this command's
        _other_unfinished_runs(request, planned.shared)


def _other_unfinished_runs(request: Request, own: list[Run]) -> None:
    folders = {path.parent for path in request.out.absolute().glob(f"*/{RESULT}")}
    for folder in sorted(folders - {run.folder for run in own}):
        if (result := Result.stored(folder)) and (result.status, result.recipe) == (UNFINISHED, request.corpus.name):
            print(f"{short_path(folder)} is unfinished, but is not one of these runs.")


def runs(request: Request, asked: list[Run], waiting: list[Run]) -> int | None:
    """Returns how many go at a time, unless a cluster decides that."""
    first, at_a_time = asked[0], None if request.launcher == "slurm" else 1
    where = "the cluster" if request.launcher == "slurm" else hardware.describe(first.gpu)
    if waiting and not request.launcher:
        at_a_time = len(places(grouped(waiting, lambda run: run.model_folder), request.jobs))
        where += f", {at_a_time} at a time"
    kind = "trials" if first.planned.is_trial else "runs"
    print(f"{len(waiting)} of {len(asked)} {kind} to do at {first.planned.scale} scale, on {where}:")
    to_do, models = {run.folder for run in waiting}, set()
    for run in asked:
        limits = {"updates": run["optimization.max_update"], "epochs": run["optimization.max_epoch"]}
        length = " or ".join(f"{count:,} {unit}" for unit, count in limits.items() if count)
        if run.folder not in to_do:
            state = "finished already"
        elif run.model_folder in models or run.model_file.exists():
            state = "with another run's model"
        else:
            state = f"{'at most ' * (run['checkpoint.patience'] > 0)}{length} in {run.planned.precision}"
        models.add(run.model_folder)
        print(f"  {run.title}: {state}, in {short_path(run.folder)}", flush=True)
    return at_a_time


def outcome(result: Result) -> str:
    scores = [f"{split} {score}" for split in ("valid", "test") if (score := getattr(result, split)) is not None]
    error = f": {result.error}" if result.error else ""
    return ", ".join(scores if result.status == OK else [*scores, result.status]) + error


def time_left(seconds: float, models: int, added: int, at_a_time: int | None) -> list[str]:
    """The first run has taken `seconds`. Of the `models` still to train, those that began with it are about to end."""
    if at_a_time is None:
        return (
            [f"That took {_duration(seconds)}. Each other run takes about as long, once it starts."] if models else []
        )
    rounds = math.ceil((models - at_a_time + 1) / at_a_time)
    lines = [f"At this rate, the rest takes about {_duration(rounds * seconds)}."] * (rounds > 0)
    return lines + [f"The margin may add up to {_duration(math.ceil(added / at_a_time) * seconds)}."] * (added > 0)


def _duration(seconds: float) -> str:
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} seconds"
