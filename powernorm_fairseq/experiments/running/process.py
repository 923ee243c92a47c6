"""Run fairseq's commands, and ours, in processes of their own, with their output in a log file."""

import importlib
import logging
import multiprocessing
import os
import re
import runpy
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

POLL_SECONDS = 0.5
# Starting one process polls all others, and two threads that poll the same one can lose its exit status.
_POLLING = threading.Lock()


class CommandFailed(Exception):
    def __init__(self, cause: str, log: Path) -> None:
        super().__init__(f"{cause} (see {log})")
        self.cause = cause


class Unwanted(Exception):
    """The command has been interrupted, so this worker is to stop too."""


@dataclass(frozen=True)
class Worker:
    """A share of this machine."""

    gpu: bool = False
    threads: int = field(default_factory=torch.get_num_threads)
    devices: str | None = None  # as CUDA_VISIBLE_DEVICES; None leaves that as it is
    stop: threading.Event = field(default_factory=threading.Event)

    def check_wanted(self) -> None:
        if self.stop.is_set():
            raise Unwanted

    def run(self, commands: list[list[str]], log: Path, on_line: Callable[[str], Any] = str) -> str:
        """Run the commands side by side, appending to `log`. Returns their output, which `on_line` sees as it comes."""
        # Importing fairseq takes seconds, so fork from a server that has done it. CUDA does not survive a fork.
        context: Any = multiprocessing.get_context("spawn" if self.gpu or torch.cuda.is_available() else "forkserver")
        context.set_forkserver_preload([f"{__package__}.preload", __name__])
        share = max(self.threads // len(commands), 1), self.devices if self.gpu else "", os.getcwd()
        processes = [context.Process(target=_main, args=(command, log, *share)) for command in commands]
        return _follow(processes, log, on_line, self.check_wanted)


def _follow(processes: list[Any], log: Path, on_line: Callable[[str], Any], check_wanted: Callable[[], None]) -> str:
    lines = [""]
    with open(log, "a+", encoding="utf-8", errors="replace", newline="\n") as output:
        try:
            with _POLLING:
                for process in processes:
                    process.start()
            codes: list[int | None] = [None] * len(processes)
            running = True
            while running:
                wait(
                    [process.sentinel for process, code in zip(processes, codes, strict=True) if code is None],
                    POLL_SECONDS,
                )
                check_wanted()
                with _POLLING:
                    codes = [process.exitcode for process in processes]
                running = None in codes and not any(codes)  # if one fails, the others would wait for it for ever
                *complete, rest = (lines.pop() + output.read()).split("\n")
                for line in complete:
                    on_line(line)
                lines += [*complete, rest]
        finally:
            with _POLLING:
                for process in (process for process in processes if process.is_alive()):
                    process.kill()
                    process.join()
    if code := next((code for code in codes if code), 0):
        raise CommandFailed(_cause(lines, code), log)
    return "\n".join(lines)


def _cause(lines: list[str], code: int) -> str:
    if code < 0:
        return f"fairseq was ended by {signal.Signals(-code).name}"
    errors = [
        line
        for line in lines
        if re.match(r"(\[rank\d+\]: )?[\w.]*(Error|Exception)\b|fairseq-\S+: error|powernorm: ", line)
    ]
    # The first is the root cause. fairseq tends to wrap it in something vaguer.
    return errors[0] if errors else f"fairseq exited with status {code}"


def _main(command: list[str], log: Path, threads: int, devices: str | None, folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it, so that Ctrl-C is not taken for a crash
    if devices is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = devices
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
        if command[0] == "powernorm":
            runpy.run_module(__name__.partition(".")[0], run_name="__main__")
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
