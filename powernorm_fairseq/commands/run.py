"""`powernorm run`: say what will be run, run it, record it, show the table and write the report."""

import sys
from pathlib import Path

from .. import hardware
from ..experiments.planning import plan
from ..experiments.planning.request import Request
from ..experiments.planning.run import Run, short_path
from ..experiments.running.execute import command_lines, execute, finished
from ..report.table_formats import markdown
from ..report.tables import tables
from ..results.records import FAILED, OK, RESULT, UNFINISHED, Row, add_to_csv, read_csv, read_result


def compare(request: Request) -> tuple[list[Run], list[Row]]:
    variants = plan.variants(request)
    record = request.out / "runs.csv"
    read_csv(record)  # if it can't be added to, say so now
    if request.scale is None:
        reason = "there is a GPU" if plan.uses_gpu(request) else "there is no GPU"
        print(f"Taking scale={plan.scale_of(request)}, since {reason}.")
    print(f"Preparing {request.corpus.name} from {request.raw or 'its published files'}.", flush=True)
    runs = plan.runs(request, variants, plan.prepare_data(request))
    rows = {run.folder: finished(run) for run in runs}
    waiting = [run for run in runs if rows[run.folder] is None]
    _announce(request, runs, waiting)
    if request.dry_run:
        for run in waiting:
            print("", f"# {run.title}", *command_lines(run), sep="\n")
        return runs, []

    add_to_csv(record, [row for row in rows.values() if row])
    if request.launcher:
        from ..experiments.running.launcher import launch  # submitit is slow to import

        outcomes = launch(request, waiting)
    else:
        outcomes = ((run, execute(run)) for run in waiting)
    for number, (run, row) in enumerate(outcomes, 1):
        rows[run.folder] = row
        add_to_csv(record, [row])
        scores = [f"valid {row['valid']}, test {row['test']}"] if row.get("test") is not None else []
        outcome = ", ".join(scores if row["status"] == OK else [*scores, row["status"]])
        line = f"[{number}/{len(waiting)}] {run.title}: {outcome}" + (f": {row['error']}" if "error" in row else "")
        print(line, file=sys.stderr if row["status"] == FAILED else sys.stdout, flush=True)

    # A run that was finished earlier may have been asked for in other words. The table uses this command's.
    results = [stored | {"settings": run.row["settings"]} for run in runs if (stored := rows[run.folder])]
    for table in tables(results):
        print(f"\n{markdown(table)}\n")
    print(f"Every run is a row of {short_path(record)}.", flush=True)
    if request.report:
        report([request.out], request.out)
    return runs, results


def report(paths: list[Path], out: Path) -> None:
    from ..report.page import write_report  # matplotlib is slow to import

    print(f"The report is {short_path(write_report(paths, out))}.")


def _announce(request: Request, runs: list[Run], waiting: list[Run]) -> None:
    first, data = runs[0], runs[0].data
    dropped = f", after dropping {data.dropped:,} empty, over-long or lopsided training pairs" if data.dropped else ""
    counts = (f"{len(data.lengths(split)):,} {split}" for split in ("train", "valid", "test"))
    print(f"Data: {data.label}, with {', '.join(counts)} lines{dropped}.")
    where = "the cluster" if request.launcher == "slurm" else hardware.describe(first.gpu)
    print(f"{len(waiting)} of {len(runs)} runs to do at {first.row['scale']} scale, on {where}:")
    for run in runs:
        limits = {"updates": run["optimization.max_update"], "epochs": run["optimization.max_epoch"]}
        length = " or ".join(f"{count:,} {unit}" for unit, count in limits.items() if count)
        state = f"{length} in {run.row['precision']}" if run in waiting else "finished already"
        print(f"  {run.title}: {state}, in {short_path(run.folder)}", flush=True)
    for folder in sorted(
        {path.parent for path in request.out.absolute().glob(f"*/{RESULT}")} - {r.folder for r in runs}
    ):
        if (row := read_result(folder)) and row["status"] == UNFINISHED and row["recipe"] == request.corpus.name:
            print(f"{short_path(folder)} is unfinished, but has other data, settings, precision or processes.")
