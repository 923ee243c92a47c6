"""Run fairseq's commands in processes of their own, with their output in a log file."""

import importlib
import logging
import multiprocessing
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

POLL_SECONDS = 0.5


class CommandFailed(Exception):
    def __init__(self, cause: str, log: Path) -> None:
        super().__init__(f"{cause} (see {log})")
        self.cause = cause


def run_fairseq(commands: list[list[str]], log: Path, on_line: Callable[[str], Any] = str, gpu: bool = False) -> str:
    """Run the commands side by side, appending to `log`. Returns their output, which `on_line` sees as it comes."""
    # Importing fairseq takes seconds, so fork from a server that has done it. CUDA does not survive a fork.
    context: Any = multiprocessing.get_context("spawn" if gpu or torch.cuda.is_available() else "forkserver")
    context.set_forkserver_preload([__name__, "fairseq_cli.train", "torch._dynamo"])
    threads = max(torch.get_num_threads() // len(commands), 1)
    processes = [context.Process(target=_main, args=(command, log, threads, os.getcwd())) for command in commands]
    lines = [""]
    with open(log, "a+", encoding="utf-8", errors="replace", newline="\n") as output:
        try:
            for process in processes:
                process.start()
            running = True
            while running:
                wait([process.sentinel for process in processes if process.exitcode is None], POLL_SECONDS)
                codes = [process.exitcode for process in processes]
                running = None in codes and not any(codes)  # if one fails, the others would wait for it for ever
                *complete, rest = (lines.pop() + output.read()).split("\n")
                for line in complete:
                    on_line(line)
                lines += [*complete, rest]
        finally:
            for process in processes:
                if process.is_alive():
                    process.kill()
                    process.join()
    if code := next((code for code in codes if code), 0):
        raise CommandFailed(_cause(lines, code), log)
    return "\n".join(lines)


def _cause(lines: list[str], code: int) -> str:
    if code < 0:
        return f"fairseq was ended by {signal.Signals(-code).name}"
    errors = [line for line in lines if re.match(r"(\[rank\d+\]: )?[\w.]*(Error|Exception)\b|fairseq-\S+: error", line)]
    # The first is the root cause. fairseq tends to wrap it in something vaguer.
    return errors[0] if errors else f"fairseq exited with status {code}"


def _main(command: list[str], log: Path, threads: int, folder: str) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.chdir(folder)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.stdout = sys.stderr = open(descriptor, "w", buffering=1, encoding="utf-8")  # noqa: SIM115
    log_format = "%(asctime)s | %(levelname)s | %(name)s | %(message)s"
    logging.basicConfig(format=log_format, level=logging.INFO, stream=sys.stdout, force=True)
    torch.set_num_threads(threads)
    sys.argv = command
    try:
        importlib.import_module("fairseq_cli." + command[0].removeprefix("fairseq-").replace("-", "_")).cli_main()
    except Exception:
        try:
            traceback.print_exc()
        finally:
            for worker in multiprocessing.active_children():
                worker.kill()
            os._exit(1)  # at once: a normal exit could wait on a process group that has fallen apart


def _end_with_parent() -> None:
    """After a `kill -9` of the command, no orphan may go on writing to a folder whose lock is free."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)
