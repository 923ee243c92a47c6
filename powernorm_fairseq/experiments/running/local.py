"""Several runs at a time on this machine. A thread of ours only watches the processes that do the work."""

import os
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

import torch

from ... import hardware
from ...results.result import Result
from ..planning.run import Run
from .execute import execute
from .process import Worker

MAX_TO_A_GPU = 4  # by default
GPU_MEMORY_FACTOR = 2  # over a CPU's need, for CUDA graphs and the allocator's cache
HOST_BYTES_OF_A_GPU_PROCESS = 4 * 2**30

Outcome = tuple[list[Run], list[Result]]


def places(by_model: list[list[Run]], jobs: int | None) -> list[str | None]:
    """One for each run at a time: the GPUs that it sees, or None on a CPU."""
    runs = [group[0] for group in by_model]
    processes, need, cores = max(run.processes for run in runs), max(run.memory for run in runs), hardware.cores()
    host_need = processes * (HOST_BYTES_OF_A_GPU_PROCESS if runs[0].gpu else need)
    count = max(min(jobs or cores // processes, hardware.free_memory() // host_need, len(runs)), 1)
    if not runs[0].gpu:
        return [None] * count
    numbers = range(torch.cuda.device_count())
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, numbers))).split(",")
    room = {names[n]: torch.cuda.mem_get_info(n)[0] // (GPU_MEMORY_FACTOR * need) for n in numbers}
    found: list[str | None] = []
    for turn in range(jobs or MAX_TO_A_GPU):  # every GPU gets one run before any gets two
        free = [name for name, runs_held in room.items() if runs_held > turn]
        found += [",".join(free[first : first + processes]) for first in range(0, len(free) - processes + 1, processes)]
    return found[:count] or [None]


def run_here(by_model: list[list[Run]], jobs: int | None) -> Iterator[Outcome]:
    """On a CPU, a last round that would leave cores idle waits for the others, and then shares all cores."""
    if not by_model:
        return
    free = places(by_model, jobs)
    cores, last = hardware.cores(), len(by_model) % len(free)
    if last and not by_model[0][0].gpu and cores // last > cores // len(free):
        yield from _side_by_side(by_model[:-last], free)
        by_model, free = by_model[-last:], free[:last]
    yield from _side_by_side(by_model, free)


def _side_by_side(by_model: list[list[Run]], free: list[str | None]) -> Iterator[Outcome]:
    stop, threads = threading.Event(), max(hardware.cores() // len(free), 1)
    workers: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for devices in free:
        workers.put(Worker(by_model[0][0].gpu, threads, devices, stop))

    def carry_out(runs: list[Run]) -> Outcome:
        worker = workers.get()
        try:
            return runs, execute(runs, worker)
        finally:
            workers.put(worker)

    pool = ThreadPoolExecutor(len(free))
    try:
        for done in as_completed([pool.submit(carry_out, runs) for runs in by_model]):
            yield done.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
