"""Hand runs to submitit: to a SLURM cluster, or to processes on this machine."""

import os
from collections.abc import Iterator

import submitit

from ..errors import UserError
from .execute import Rank, execute
from .records import FAILED, Row, add_to_csv
from .request import Request
from .run import Run, short_path

DEFAULT_MINUTES = 24 * 60  # a job that runs out of time is queued again, and resumes
MAX_REQUEUES = 30


class Job(submitit.helpers.Checkpointable):
    def __call__(self, run: Run, folder: str) -> Row:
        os.chdir(folder)
        place = submitit.helpers.TorchDistributedEnvironment()
        host = "127.0.0.1" if place.world_size == place.local_world_size else place.master_addr
        row = execute(run, Rank(place.rank, place.local_rank, f"tcp://{host}:{place.master_port}"))
        if row:  # so that the row is there even if the command that submitted the job is long gone
            add_to_csv(run.folder.parent / "runs.csv", [row])
        return row


def launch(request: Request, runs: list[Run]) -> Iterator[tuple[Run, Row]]:
    """On a cluster all runs are queued at once. On this machine they take turns."""
    if request.launcher == "local":
        for run in runs:
            yield run, _result(run, _submit(request, run))
    else:
        jobs = [_submit(request, run) for run in runs]
        print(f"Submitted jobs {', '.join(job.job_id for job in jobs)}. They go on if you stop this command.")
        for run, job in zip(runs, jobs, strict=True):
            yield run, _result(run, job)


def _submit(request: Request, run: Run) -> submitit.Job[Row]:
    nodes = request.launcher_options.get("nodes", 1)
    if run.processes % nodes:
        raise UserError(f"launcher.nodes={nodes} must divide the number of processes, {run.processes}.")
    tasks = run.processes // nodes
    options = {"name": run.folder.name, "timeout_min": DEFAULT_MINUTES, "tasks_per_node": tasks}
    try:
        limit = {f"{request.launcher}_max_num_timeout": MAX_REQUEUES}
        executor = submitit.AutoExecutor(run.folder / "jobs", cluster=request.launcher, **limit)
        executor.update_parameters(**options | {"gpus_per_node": tasks * run.gpu} | request.launcher_options)
        return executor.submit(Job(), run, os.getcwd())
    except (NameError, RuntimeError, ValueError) as error:  # submitit's, for an unknown option or a missing SLURM
        raise UserError(f"launcher={request.launcher} cannot start a job: {str(error).splitlines()[0]}") from None


def _result(run: Run, job: submitit.Job[Row]) -> Row:
    try:
        return job.task(0).result() if job.num_tasks > 1 else job.result()
    except submitit.core.utils.UncompletedJobError:
        error = f"job {job.job_id} did not finish (see {short_path(run.folder / 'jobs')})"
        return {**run.row, "status": FAILED, "error": error}
