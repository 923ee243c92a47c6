"""Hand runs to submitit: to a SLURM cluster, or to processes on this machine."""

import os
from collections.abc import Iterator

import submitit
from filelock import FileLock

from ...errors import UserError
from ...files import write_text
from ...results.records import FAILED, Row, add_to_csv
from ..planning.request import Request
from ..planning.run import Run, short_path
from .execute import Rank, execute

DEFAULT_MINUTES = 24 * 60  # a job that runs out of time is queued again, and resumes
MAX_REQUEUES = 30
ALIVE = ("PENDING", "CONFIGURING", "RUNNING", "REQUEUED", "SUSPENDED")


class Job(submitit.helpers.Checkpointable):
    def __call__(self, run: Run, folder: str, environment: dict[str, str]) -> Row:
        os.chdir(folder)
        os.environ.update(environment)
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
            with _turn(run):
                row = _result(run, _submit(request, run))
            yield run, row
    else:
        jobs = [_queued(request, run) for run in runs]
        print(f"Waiting for jobs {', '.join(job.job_id for job in jobs)}. They go on if you stop this command.")
        for run, job in zip(runs, jobs, strict=True):
            yield run, _result(run, job)


def _turn(run: Run) -> FileLock:
    run.folder.mkdir(parents=True, exist_ok=True)
    return FileLock(run.folder / ".launcher.lock")


def _queued(request: Request, run: Run) -> submitit.Job[Row]:
    """The job that an earlier command submitted, if it is still alive. Otherwise a new one."""
    record = run.folder / ".job"
    with _turn(run):
        if record.exists():
            job: submitit.Job[Row] = submitit.SlurmJob(run.folder / "jobs", record.read_text(), range(run.processes))
            if job.get_info(mode="force").get("State") in ALIVE:
                return job
        job = _submit(request, run)
        write_text(record, job.job_id)
        return job


def _submit(request: Request, run: Run) -> submitit.Job[Row]:
    nodes = request.launcher_options.get("nodes", 1)
    if run.processes % nodes:
        raise UserError(f"launcher.nodes={nodes} must divide the number of processes, {run.processes}.")
    tasks = run.processes // nodes
    options = {"name": run.folder.name, "timeout_min": DEFAULT_MINUTES, "tasks_per_node": tasks}
    try:
        limit = {f"{request.launcher}_max_num_timeout": MAX_REQUEUES}
        executor = submitit.AutoExecutor(run.folder / "jobs", cluster=request.launcher, **limit)
        executor.update_parameters(**options | request.launcher_options | {"gpus_per_node": tasks * run.gpu})
        # On this machine, submitit would replace the user's choice of GPUs with the first few.
        kept = {k: v for k, v in os.environ.items() if k == "CUDA_VISIBLE_DEVICES" and request.launcher == "local"}
        return executor.submit(Job(), run, os.getcwd(), kept)
    except (NameError, RuntimeError, ValueError) as error:  # submitit's, for an unknown option or a missing SLURM
        raise UserError(f"launcher={request.launcher} cannot start a job: {str(error).splitlines()[0]}") from None


def _result(run: Run, job: submitit.Job[Row]) -> Row:
    try:
        return job.task(0).result() if job.num_tasks > 1 else job.result()
    except submitit.core.utils.UncompletedJobError:
        error = f"job {job.job_id} did not finish (see {short_path(run.folder / 'jobs')})"
        return {**run.row, "status": FAILED, "error": error}
