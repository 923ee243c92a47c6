"""Several runs at a time."""

import os
import signal
import time
from dataclasses import replace

import pytest
import torch
from drivers import planned, powernorm, rows, start

from powernorm_fairseq import hardware
from powernorm_fairseq.experiments.running import progress
from powernorm_fairseq.experiments.running.local import places

GB = 2**30


@pytest.fixture
def keys(text):
    return ["lm", f"raw={text}", "scale=smoke", "norms=ln,bn,pn", "report=false", "model.autocast=off"]


def outcomes(out):
    return [(row["norm"], row["status"], row["test"]) for row in rows(out)]


def test_jobs_change_nothing_but_the_threads_and_a_failure_stops_no_other_run(keys, tmp_path, monkeypatch, capsys):
    keys += ["dataset.train_subset=missing,train", "norms=ln,pn"]
    assert powernorm("run", *keys, "jobs=1", f"out={tmp_path}/one") == 1
    monkeypatch.setattr(hardware, "cores", lambda: 3)
    assert powernorm("run", *keys, f"out={tmp_path}/many") == 1
    assert "3 at a time" in capsys.readouterr().out
    assert [row[:2] for row in outcomes(tmp_path / "many")] == [(n, s) for s in ("failed", "ok") for n in ("ln", "pn")]
    assert [row["hardware"].rpartition(", ")[2] for row in rows(tmp_path / "many")] == ["1 thread"] * 3 + ["3 threads"]
    scores = ([float(row["test"]) for row in rows(tmp_path / name)[2:]] for name in ("one", "many"))
    assert next(scores) == pytest.approx(next(scores), rel=0.002)


def test_interrupting_several_runs_loses_nothing(keys, tmp_path):
    keys = ["run", *keys, "jobs=2", "optimization.max_update=200", "checkpoint.save_interval_updates=7"]
    for number in (signal.SIGINT, signal.SIGKILL):
        known, deadline = set(tmp_path.glob("a/models/*/checkpoint_*_*.pt")), time.time() + 200
        process = start([*keys, f"out={tmp_path}/a"])
        while len({path.parent for path in set(tmp_path.glob("a/models/*/checkpoint_*_*.pt")) - known}) < 2:
            assert process.poll() is None and time.time() < deadline
            time.sleep(0.02)
        os.kill(process.pid, number)
        assert "Traceback" not in process.communicate()[0] and not rows(tmp_path / "a")
    for out in "ab":
        process = start([*keys, f"out={tmp_path}/{out}"])
        assert process.communicate() and process.returncode == 0
    assert outcomes(tmp_path / "a") == outcomes(tmp_path / "b")


@pytest.mark.parametrize(
    ("jobs", "memory", "count"), [(None, 99, 8), (3, 99, 3), (50, 99, 20), (None, 9, 4), (6, 1, 1)]
)
def test_a_cpu_is_filled_within_its_memory(keys, monkeypatch, jobs, memory, count):
    monkeypatch.setattr(hardware, "cores", lambda: 8)
    monkeypatch.setattr(hardware, "free_memory", lambda: memory * GB)
    assert places([[replace(planned(*keys)[0], gpu=False, memory=2 * GB)]] * 20, jobs) == [None] * count


@pytest.mark.parametrize(("processes", "expected"), [(1, ["4", "6", "7", "4", "7", "7", "7"]), (2, ["4,6", "4,7"])])
def test_gpus_are_filled_evenly_within_their_memory(keys, monkeypatch, processes, expected):
    run = planned(*keys, f"distributed_training.distributed_world_size,optimization.update_freq={processes}")[0]
    monkeypatch.setattr(hardware, "cores", lambda: 32)
    monkeypatch.setattr(hardware, "free_memory", lambda: 500 * GB)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda number: ([9, 1, 5, 80][number] * GB, 80 * GB))
    assert places([[replace(run, gpu=True, memory=2 * GB)]] * 20, None) == expected


def test_a_log_file_gets_the_progress_of_several_runs_as_plain_lines(capsys):
    with progress.bar("a long title", 1) as first, progress.bar("short", 1) as second:
        first.update(0.1)  # too early for a line
        for shown in (first, second):
            shown.start_t = shown.last_print_t = shown.start_t - 61
            shown.update(0.4)
    *lines, end = capsys.readouterr().err.split("\n")
    assert [line.partition("|")[0] for line in lines] == ["a long title:  50%", "short:  40%"]
    assert not end and all(line.endswith(" left") for line in lines)
