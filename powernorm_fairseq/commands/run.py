"""`powernorm run`: say what will be run, run it, show the table and write the report."""

import sys
import time
from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any

from tqdm import tqdm

from ..experiments.planning import machine, plan
from ..experiments.planning.request import Request, parse_request
from ..experiments.planning.run import Run, short_path
from ..experiments.runner import ensure
from ..experiments.running.execute import command_lines, is_finished
from ..experiments.search.study import Study
from ..experiments.search.tuning import starting_values
from ..report.table_formats import markdown
from ..report.tables import tables
from ..results import design, runs_csv
from ..results.result import FAILED, SCORED, Result
from . import announcements as say
from .report import write


def main(arguments: Namespace) -> int:
    return exit_status(compare(parse_request(arguments.corpus, arguments.keys))[1])


def exit_status(results: list[Result]) -> int:
    return any(result.status == FAILED for result in results)


def compare(request: Request) -> tuple[list[Run], list[Result]]:
    """Returns the runs on the shared recipe, and all results."""
    variants, record = plan.variants(request), request.out / runs_csv.NAME
    # What can be refused is refused before any data is prepared.
    runs_csv.read(record)
    design.read([request.out])
    starting_values(variants[0], request.tune)
    if request.scale is None:
        reason = "a GPU is used" if machine.uses_gpu(request) else "no GPU is used"
        print(f"Taking scale={machine.scale_of(request)}, since {reason}.")
    print(f"Preparing {request.corpus.name} from {request.raw or 'its published files'}.", flush=True)
    study = Study(request, variants, plan.prepare_data(request))
    say.study(study)
    if request.dry_run:
        for runs in filter(None, [study.next_trials(), study.shared]):
            waiting = [run for run in runs if not is_finished(run)]
            say.runs(request, runs, waiting)
            for run in waiting:
                print("", f"# {run.title}", *command_lines(run), sep="\n")
        return study.shared, []

    results, how_chosen = study.carry_out(partial(_obtain, request))
    for table in tables(results, how_chosen):
        print(f"\n{markdown(table)}\n")
    print(f"Every run is a row of {short_path(record)}.", flush=True)
    if request.report:
        write([request.out], request.out, request.baseline, None)
    return study.shared, results


def _obtain(request: Request, runs: list[Run], later: int, added: int) -> list[Result]:
    waiting = {run.folder: run for run in runs if not is_finished(run)}
    at_a_time = say.runs(request, runs, list(waiting.values()))
    found, start, estimated = {}, time.monotonic(), False
    for run, result in ensure(request, runs):
        # A run that was finished earlier may have been asked for in other words. The table uses this command's.
        found[run.folder] = replace(result, settings=run.planned.settings)
        if run.folder not in waiting:
            continue
        done = len(found.keys() & waiting.keys())
        lines = [f"[{done}/{len(waiting)}] {run.title}: {say.outcome(result)}"]
        if result.status in SCORED and not estimated:
            untrained = {other.model_folder for other in waiting.values() if not other.model_file.exists()}
            seconds = max(time.monotonic() - start, result.train_seconds or 0)  # it may have been resumed
            lines += say.time_left(seconds, len(untrained) + later, added, at_a_time)
            estimated = True
        show: Any = tqdm.write if sys.stderr.isatty() else print  # on a terminal, above the other runs' bars
        show("\n".join(lines), file=sys.stderr if result.status == FAILED else sys.stdout)
        sys.stdout.flush()
    return [found[run.folder] for run in runs]
