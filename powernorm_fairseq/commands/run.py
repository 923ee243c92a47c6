"""`powernorm run`: say what will be run, run it, show the table and write the report."""

import sys
from argparse import Namespace
from dataclasses import replace

from tqdm import tqdm

from .. import hardware
from ..experiments.planning import machine, plan
from ..experiments.planning.request import Request, parse_request
from ..experiments.planning.run import Run, short_path
from ..experiments.runner import ensure
from ..experiments.running.execute import command_lines, finished
from ..experiments.running.local import places
from ..report.table_formats import markdown
from ..report.tables import tables
from ..results import runs_csv
from ..results.result import FAILED, OK, RESULT, UNFINISHED, Result, grouped
from .prepare import print_sources
from .report import write


def main(arguments: Namespace) -> int:
    return exit_status(compare(parse_request(arguments.corpus, arguments.keys))[1])


def exit_status(results: list[Result]) -> int:
    return any(result.status == FAILED for result in results)


def compare(request: Request) -> tuple[list[Run], list[Result]]:
    variants, record = plan.variants(request), request.out / runs_csv.NAME
    runs_csv.read(record)  # if it is damaged, say so now
    if request.scale is None:
        reason = "a GPU is used" if machine.uses_gpu(request) else "no GPU is used"
        print(f"Taking scale={machine.scale_of(request)}, since {reason}.")
    print(f"Preparing {request.corpus.name} from {request.raw or 'its published files'}.", flush=True)
    runs = plan.runs(request, variants, plan.prepare_data(request))
    waiting = {run.folder: run for run in runs if not finished(run)}
    _announce(request, runs, list(waiting.values()))
    if request.dry_run:
        for run in waiting.values():
            print("", f"# {run.title}", *command_lines(run), sep="\n")
        return runs, []

    found = {}
    for run, result in ensure(request, runs):
        # A run that was finished earlier may have been asked for in other words. The table uses this command's.
        found[run.folder] = replace(result, settings=run.planned.settings)
        if run.folder in waiting:
            line = f"[{len(found.keys() & waiting.keys())}/{len(waiting)}] {run.title}: {_outcome(result)}"
            tqdm.write(line, file=sys.stderr if result.status == FAILED else sys.stdout)  # above the other runs' bars
            sys.stdout.flush()
    results = [found[run.folder] for run in runs]
    for table in tables(results):
        print(f"\n{markdown(table)}\n")
    print(f"Every run is a row of {short_path(record)}.", flush=True)
    if request.report:
        write([request.out], request.out)
    return runs, results


def _outcome(result: Result) -> str:
    scores = [f"valid {result.valid}, test {result.test}"] if result.test is not None else []
    return ", ".join(scores if result.status == OK else [*scores, result.status]) + f": {result.error}" * bool(
        result.error
    )


def _announce(request: Request, runs: list[Run], waiting: list[Run]) -> None:
    first, data = runs[0], runs[0].data
    print_sources(data, sys.stdout)
    dropped = f", after dropping {data.dropped:,} empty, over-long or lopsided training pairs" if data.dropped else ""
    counts = (f"{len(data.lengths(split)):,} {split}" for split in ("train", "valid", "test"))
    print(f"Data: {data.label}, with {', '.join(counts)} lines{dropped}.")
    where = "the cluster" if request.launcher == "slurm" else hardware.describe(first.gpu)
    if waiting and not request.launcher:
        where += f", {len(places(grouped(waiting, lambda run: run.model_folder), request.jobs))} at a time"
    print(f"{len(waiting)} of {len(runs)} runs to do at {first.planned.scale} scale, on {where}:")
    to_do, models = {run.folder for run in waiting}, set()
    for run in runs:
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
    others = {path.parent for path in first.out.glob(f"*/{RESULT}")} - {run.folder for run in runs}
    for folder in sorted(others):
        if (result := Result.load(folder)) and (result.status, result.recipe) == (UNFINISHED, request.corpus.name):
            print(f"{short_path(folder)} is unfinished, but is not one of these runs.")
