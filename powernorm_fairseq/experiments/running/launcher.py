"""Hand runs to submitit: to a SLURM cluster, or to processes on this machine. A job has the runs of one model."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace

import submitit
from filelock import FileLock
from submitit.slurm.slurm import SlurmInfoWatcher

from ...errors import UserError
from ...files import write_text
from ...results.result import FAILED, Result
from ..planning.request import Request
from ..planning.run import Run, short_path
from .execute import execute, finished
from .process import Worker
from .train import Rank, train_share

logger = logging.getLogger(__name__)

DEFAULT_MINUTES = 24 * 60  # a job that runs out of time is queued again, and resumes
MAX_REQUEUES = 30
CPUS_PER_TASK, GIGABYTES_PER_TASK = 4, 16
# submitit takes every state that it doesn't know for done. These are not.
UNDER_WAY = ("CONFIGURING", "SUSPENDED", "STOPPED", "REQUEUE_", "RESV_DEL_HOLD", "RESIZING", "SIGNALING", "STAGE_OUT")


class Work(submitit.helpers.Checkpointable):
    def __call__(self, runs: list[Run], folder: str, environment: dict[str, str]) -> list[Result]:
        os.chdir(folder)
        os.environ.update(environment)
        place = submitit.helpers.TorchDistributedEnvironment()
        host = "127.0.0.1" if place.world_size == place.local_world_size else place.master_addr
        rank, worker = Rank(place.rank, place.local_rank, f"tcp://{host}:{place.master_port}"), Worker(runs[0].gpu)
        if rank.number == 0:
            return execute(runs, worker, rank)
        train_share(runs[0], worker, rank)
        return []


class _Watcher(SlurmInfoWatcher):
    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return super().is_done(job_id, mode) and not self.get_state(job_id, "cache").upper().startswith(UNDER_WAY)


class ClusterJob(submitit.SlurmJob[list[Result]]):
    watcher = _Watcher(delay_s=600)


def launch(request: Request, by_model: list[list[Run]]) -> Iterator[tuple[list[Run], list[Result]]]:
    """On a cluster all jobs are queued at once. On this machine they take turns."""
    if request.launcher == "local":
        for runs in by_model:
            with _turn(runs[0]):
                results = _results(request, runs, _submit(request, runs))
            yield runs, results
    elif jobs := [queued(request, runs) for runs in by_model]:
        logger.warning(
            f"Waiting for jobs {', '.join(job.job_id for job in jobs)}. They go on if you stop this command."
        )
        for runs, job in zip(by_model, jobs, strict=True):
            yield runs, _results(request, runs, job)


def _turn(run: Run) -> FileLock:
    run.model_folder.mkdir(parents=True, exist_ok=True)
    return FileLock(run.model_folder / ".launcher.lock")


def queued(request: Request, runs: list[Run]) -> ClusterJob:
    """The job that an earlier command submitted for this model, unless it is known to be over. Otherwise a new one."""
    record, folder, tasks = runs[0].model_folder / ".job", runs[0].model_folder / "jobs", range(runs[0].processes)
    with _turn(runs[0]):
        if record.exists():
            job = ClusterJob(folder, record.read_text(), tasks)
            job.get_info(mode="force")
            if not job.done():
                return job
        write_text(record, _submit(request, runs).job_id)
        return ClusterJob(folder, record.read_text(), tasks)


def _submit(request: Request, runs: list[Run]) -> submitit.Job[list[Result]]:
    run, given = runs[0], request.launcher_options
    if run.processes % (nodes := given.get("nodes", 1)):
        raise UserError(f"launcher.nodes={nodes} must divide the number of processes, {run.processes}.")
    tasks = run.processes // nodes
    options = {"name": run.model_folder.name, "timeout_min": DEFAULT_MINUTES, "tasks_per_node": tasks}
    if request.launcher == "slurm":  # SLURM refuses two ways of asking for the same thing
        options |= {} if any("cpus" in key for key in given) else {"cpus_per_task": CPUS_PER_TASK}
        options |= {} if any("mem" in key for key in given) else {"mem_gb": GIGABYTES_PER_TASK * tasks}
    try:
        limit = {f"{request.launcher}_max_num_timeout": MAX_REQUEUES}
        executor = submitit.AutoExecutor(run.model_folder / "jobs", cluster=request.launcher, **limit)
        executor.update_parameters(**options | given | {"gpus_per_node": tasks * run.gpu})
        # On this machine, submitit would replace the user's choice of GPUs with the first few.
        kept = {k: v for k, v in os.environ.items() if k == "CUDA_VISIBLE_DEVICES" and request.launcher == "local"}
        return executor.submit(Work(), runs, os.getcwd(), kept)
    except (NameError, RuntimeError, ValueError) as error:  # submitit's, for an unknown option or a missing SLURM
        raise UserError(f"launcher={request.launcher} cannot start a job: {str(error).splitlines()[0]}") from None


def _results(request: Request, runs: list[Run], job: submitit.Job[list[Result]]) -> list[Result]:
    try:
        job.wait()
        done = {result.run: result for result in (job.task(0) if job.num_tasks > 1 else job).result()}
    except submitit.core.utils.UncompletedJobError:
        error = f"job {job.job_id} did not finish (see {short_path(runs[0].model_folder / 'jobs')})"
        return [finished(run) or replace(run.planned, status=FAILED, error=error) for run in runs]
    if others := [run for run in runs if run.planned.run not in done]:  # an earlier command asked for other runs
        done |= {result.run: result for result in _results(request, others, queued(request, others))}
    return [done[run.planned.run] for run in runs]
