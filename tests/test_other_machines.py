"""Against stand-ins for SLURM's and NVIDIA's commands."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from drivers import planned, powernorm

from powernorm_fairseq import hardware
from powernorm_fairseq.experiments.planning.request import parse_request
from powernorm_fairseq.experiments.running import launcher


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    hardware.gpu_fault.cache_clear()
    yield write
    hardware.gpu_fault.cache_clear()


@pytest.fixture
def submit(program, text, tmp_path, monkeypatch):
    """Queues one model's runs twice. Returns the job, and the scripts that sbatch was given."""
    monkeypatch.setattr(launcher.ClusterJob, "watcher", type(launcher.ClusterJob.watcher)())
    program("sbatch", f'cat "$1" >> {tmp_path}/submitted; echo Submitted batch job 7')
    program("srun", "")

    def twice(state, *keys):
        program("sacct", f"echo 'JobID|State|NodeList'; echo '7|{state}|'" if state else "exit 1")
        keys = [f"raw={text}", f"out={tmp_path}", "scale=smoke", "norms=ln", "launcher=slurm", *keys]
        jobs = [launcher.queued(parse_request("lm", keys), planned("lm", *keys)) for _ in range(2)]
        return jobs[1], (tmp_path / "submitted").read_text()

    return twice


@pytest.mark.parametrize("state", ["PENDING", "COMPLETING", "PREEMPTED", "REQUEUE_HOLD", "SUSPENDED", None])
def test_a_job_that_may_still_run_is_waited_for_and_not_submitted_again(submit, state):
    job, submitted = submit(state)
    assert submitted.count("--job-name") == 1 and not job.done(force_check=True)


@pytest.mark.parametrize("state", ["FAILED", "CANCELLED by 0", "NODE_FAIL"])
def test_a_job_that_is_over_is_submitted_again(submit, state):
    assert submit(state)[1].count("--job-name") == 2


def test_a_job_asks_for_what_it_needs(submit):
    _, submitted = submit("PENDING", "launcher.nodes=2", "launcher.gpus_per_node=4", "optimization.update_freq=8")
    for option in ("--nodes=2", "--ntasks-per-node=4", "--gpus-per-node=4", "--cpus-per-task=4", "--mem=64GB"):
        assert submitted.count(option) == 1


def test_a_users_own_request_for_memory_replaces_ours(submit):
    _, submitted = submit("PENDING", "launcher.slurm_mem_per_cpu=2G")
    assert "--mem-per-cpu=2G" in submitted and "--mem=" not in submitted


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a working GPU")
@pytest.mark.parametrize(("cuda", "message"), [("13.0", "its driver, 535.104, is too old"), (None, "without CUDA")])
def test_a_gpu_that_cannot_be_used_is_not_passed_over(program, text, tmp_path, monkeypatch, capsys, cuda, message):
    program("nvidia-smi", "echo 'NVIDIA A100, 535.104'")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    command = ["run", "lm", f"raw={text}", f"out={tmp_path}", "dry_run=true"]
    assert powernorm(*command) == 1 and message in capsys.readouterr().err
    assert powernorm(*command, "common.cpu=true") == powernorm(*command, "scale=cpu") == 0


@pytest.mark.parametrize(("capability", "usable"), [((7, 0), False), ((8, 9), True), ((12, 1), True), ((13, 0), True)])
def test_a_gpu_that_pytorch_has_no_kernels_for(program, monkeypatch, capability, usable):
    answers = {"is_available": True, "get_device_capability": capability, "get_device_name": "Tesla V100"}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_86", "sm_120", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    assert (hardware.gpu_fault() is None) == usable


def test_the_set_up_takes_another_torch_and_remembers_it(tmp_path):
    root = Path(__file__).parents[1]
    shutil.copytree(root / "scripts", tmp_path / "scripts")
    shutil.copy(root / "setup.py", tmp_path)
    python = tmp_path / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    python.chmod(0o755)

    def set_up(**variables):
        (tmp_path / "calls").write_text("")
        environment = {"PATH": os.environ["PATH"], "PYTHON": str(python), **variables}
        subprocess.run(["bash", "-ec", f"source {tmp_path}/scripts/env.sh"], env=environment, check=True)
        return [
            line for line in (tmp_path / "calls").read_text().splitlines() if " install " in line and "torch=" in line
        ]

    assert set_up(TORCH="torch==2.15.0 --no-index") == ["-m pip install --quiet torch==2.15.0 --no-index"]
    assert set_up() == []
    (tmp_path / "setup.py").write_text((root / "setup.py").read_text() + "\n")
    assert set_up() == ["-m pip install --quiet torch==2.15.0 --no-index"]
