"""Drive real fairseq: its trainer in this process, or its commands in others."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from powernorm_fairseq import cli
from powernorm_fairseq.experiments.planning import plan
from powernorm_fairseq.experiments.planning.recipe import PACKAGE
from powernorm_fairseq.experiments.planning.request import parse_request
from powernorm_fairseq.experiments.running.process import Worker
from powernorm_fairseq.results import runs_csv

DECODER = "--decoder-embed-dim 16 --decoder-ffn-embed-dim 24 --decoder-layers 2 --decoder-attention-heads 2"
ENCODER = DECODER.replace("decoder", "encoder")
COMMON = "--dropout 0 --max-tokens 300 --num-workers 0 --distributed-world-size 1 --optimizer sgd --lr 0.1"
TRANSLATION = f"--arch transformer_pn {ENCODER} {DECODER} {COMMON}"
LM = f"--task language_modeling --arch transformer_lm_pn --tokens-per-sample 20 {DECODER} {COMMON}"
LM += " --decoder-input-dim 16 --decoder-output-dim 16"  # fairseq's own model needs these


def configuration(data, flags, device="cpu"):
    arguments = [str(data), *shlex.split(flags), *["--cpu"] * (device == "cpu")]
    return convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), arguments))


def build(data, flags, device="cpu", cfg=None):
    cfg = cfg or configuration(data, flags, device)
    utils.set_torch_seed(1)
    task = tasks.setup_task(cfg.task)
    return cfg, task, task.build_model(cfg.model)


def make_trainer(data, flags, device="cpu", cfg=None):
    cfg, task, model = build(data, flags, device, cfg)
    trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))
    return trainer, list(trainer.get_train_iterator(epoch=1).next_epoch_itr(shuffle=True))


def train(data, flags, updates=4, device="cpu"):
    trainer, batches = make_trainer(data, flags, device)
    for number in range(updates):
        trainer.train_step([batches[number % len(batches)]])
    return trainer


def state(trainer):
    return {key: value.clone() for key, value in trainer.get_model().state_dict().items()}


def running_state(trainer):
    buffers = trainer.get_model().named_buffers()
    return {key: value.clone() for key, value in buffers if "norm" in key and value.numel()}


def assert_same(ours, theirs, tolerance=0.0):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def command_line(name, data, flags, device="cpu"):
    return [
        f"fairseq-{name}",
        str(data),
        "--user-dir",
        str(PACKAGE),
        *shlex.split(flags),
        *["--cpu"] * (device == "cpu"),
    ]


def run(*commands):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        try:
            return Worker(gpu=torch.cuda.is_available()).run(list(commands), log)
        except Exception:
            print(log.read_text()[-5000:])
            raise


def fairseq(name, data, flags):
    return run(command_line(name, data, flags))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def train_on_two_processes(data, flags, device="cpu"):
    address = f"tcp://127.0.0.1:{free_port()}"
    flags = f"--ddp-backend legacy_ddp {flags} --distributed-world-size 2 --distributed-backend gloo"
    flags += f" --distributed-no-spawn --distributed-init-method {address}"
    return run(*(command_line("train", data, f"{flags} --distributed-rank {rank}", device) for rank in range(2)))


def save(trainer, path):
    trainer.consolidate_optimizer()
    trainer.save_checkpoint(str(path), {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}})
    return str(path)


def saved_weights(folder, name="checkpoint_last.pt"):
    return torch.load(Path(folder, name))["model"]


def powernorm(*arguments):
    """The command, in this process. Returns its exit status."""
    return cli.main([str(argument) for argument in arguments])


def start(arguments, **options):
    command = [sys.executable, "-m", "powernorm_fairseq", *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    # Tests that a shell runs in the background would pass on its ignoring of Ctrl-C.
    options.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=environment, start_new_session=True, **output, **options)


def rows(out):
    sheet = runs_csv.read_sheet(Path(out, "runs.csv"))
    return [sheet.named(row) for row in sheet.runs()]


def planned(corpus, *keys):
    request = parse_request(corpus, [str(key) for key in keys])
    return plan.runs(request, plan.variants(request), plan.prepare_data(request))
