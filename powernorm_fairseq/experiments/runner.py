"""The runner's one door: make sure that these runs exist, and give their results."""

from collections.abc import Iterator

from ..results import runs_csv
from ..results.result import Result, grouped
from .planning.request import Request
from .planning.run import Run
from .running.execute import finished
from .running.local import run_here
from .running.score import stored_scores
from .running.train import forget_if_lost


def ensure(request: Request, runs: list[Run]) -> Iterator[tuple[Run, Result]]:
    """Those that are finished already come first, and the others as they end. `request` says where to run them."""
    record = runs[0].record  # trials have their own, and are never mixed with other runs
    record.parent.mkdir(parents=True, exist_ok=True)
    results = [(run, finished(run)) for run in runs]
    done = [(run, result) for run, result in results if result]
    runs_csv.add(record, [result for _, result in done])
    yield from done
    waiting = [run for run, result in results if not result]
    for run in waiting:
        if not stored_scores(run):
            forget_if_lost(run)
    by_model = grouped(waiting, lambda run: run.model_folder)
    if request.launcher:
        from .running.launcher import launch  # submitit is slow to import

        for group, outcomes in launch(request, by_model):
            runs_csv.add(record, outcomes)  # a job that died could not
            yield from zip(group, outcomes, strict=True)
    else:
        for group, outcomes in run_here(by_model, request.jobs):
            yield from zip(group, outcomes, strict=True)
    runs_csv.arrange(record, [run.planned.run for run in waiting])
