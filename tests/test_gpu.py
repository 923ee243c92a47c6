"""Training on a GPU, through fairseq's real trainer."""

import pytest
import torch
from drivers import (
    TRANSLATION,
    assert_same,
    command_line,
    make_trainer,
    powernorm,
    rows,
    run,
    running_state,
    saved_weights,
    state,
    train,
    train_on_two_processes,
)
from fairseq import utils

from powernorm_fairseq.diagnostics import log_file

pytestmark = pytest.mark.gpu

FAST = f"{TRANSLATION} --criterion fused_cross_entropy --label-smoothing 0.1 --norm-warmup 3 --decoder-norm rbn"
WIDE = f"{FAST} --encoder-embed-dim 128"  # the encoder's norms are compiled at this width


def graphs(trainer):
    return [recording for recording in trainer.task.update_hook.graphs.recordings.values() if recording]


def test_a_gpu_follows_the_cpu(pairs):
    on_gpu = train(pairs, f"{FAST} --lr 0.02", updates=20, device="cuda")
    assert graphs(on_gpu)
    assert_same(utils.move_to_cpu(state(on_gpu)), state(train(pairs, f"{FAST} --lr 0.02", updates=20)), 1e-3)


def test_graphs_change_nothing_with_accumulation_and_dummy_batches(pairs):
    def outcome(flags):
        trainer, batches = make_trainer(pairs, f"{WIDE} --lr 0.01 {flags}", "cuda")
        for number in range(10):
            trainer.train_step([{}, batches[number % 3], batches[3]])
        return trainer

    graphed = outcome("")
    assert len(graphs(graphed)) > 1
    assert_same(state(graphed), state(outcome("--no-cuda-graphs")), 1e-3)


def test_a_replay_draws_new_dropout_from_the_seed(pairs):
    trainer, batches = make_trainer(pairs, f"{FAST} --dropout 0.3 --attention-dropout 0.1", "cuda")
    for _ in range(2):
        trainer.train_step(batches[:1])

    def loss(seed):
        torch.manual_seed(seed)
        return trainer.criterion(trainer.model, utils.move_to_cuda(batches[0]))[0].item()

    assert graphs(trainer) and loss(1) == loss(1) != loss(2)
    replayed = loss(1)
    trainer.task.update_hook.graphs.recordings.clear()  # as after resuming
    assert loss(1) == pytest.approx(replayed, rel=1e-6)


@pytest.mark.parametrize("flags", ["--fp16", "--memory-efficient-fp16", "--amp", "--autocast bf16"])
def test_half_precision_follows_fp32_through_overflows(pairs, flags):
    common = f"{FAST} --optimizer fused_adam --lr 0.0005"
    trainer, batches = make_trainer(pairs, f"{common} {flags} --fp16-init-scale 65536 --amp-batch-retries 20", "cuda")
    while (done := trainer.get_num_updates()) < 12:
        trainer.train_step([batches[done % len(batches)]])
    if scaler := getattr(trainer.optimizer, "scaler", None):
        assert (scaler.get_scale() if flags == "--amp" else scaler.loss_scale) < 65536
    assert graphs(trainer)
    assert_same(running_state(trainer), running_state(train(pairs, common, 12, "cuda")), 0.03)


@pytest.mark.parametrize("flags", ["--no-cuda-graphs", ""])
def test_a_step_never_waits_for_the_gpu(pairs, flags):
    trainer, batches = make_trainer(pairs, f"{FAST} --optimizer fused_adam --autocast bf16 {flags}", "cuda")
    for _ in range(2):
        trainer.train_step(batches[:1])
    batch, task = utils.move_to_cuda(batches[0]), trainer.task
    torch.cuda.set_sync_debug_mode("error")
    try:
        task.train_step(batch, trainer.model, trainer.criterion, trainer.optimizer, 2)
        trainer.optimizer.clip_grad_norm(1.0)
        trainer.optimizer.step()
        task.update_hook.updates.commit()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.get_model().encoder.layer_norm.updates == 3


def test_recomputation_changes_nothing(pairs):
    flags = f"{FAST} --dropout 0.1 --no-cuda-graphs"
    assert_same(
        *(state(train(pairs, each, device="cuda")) for each in (flags, f"{flags} --checkpoint-activations")), 1e-5
    )


@pytest.mark.parametrize("backend", ["legacy_ddp", "pytorch_ddp"])
def test_two_processes_on_one_gpu_equal_update_freq_two(pairs, tmp_path, backend):
    flags = f"{FAST} --max-tokens 4000 --batch-size 30 --required-batch-size-multiple 1 --max-epoch 2 --lr 0.02"
    run(command_line("train", pairs, f"{flags} --update-freq 2 --save-dir {tmp_path}/one", "cuda"))
    train_on_two_processes(pairs, f"{flags} --ddp-backend {backend} --save-dir {tmp_path}/two", "cuda")
    assert_same(saved_weights(tmp_path / "two"), saved_weights(tmp_path / "one"), 5e-4)


def test_diagnostics_follow_replayed_batches_and_change_nothing(pairs, tmp_path):
    def outcome(name, flags):
        trainer = train(pairs, f"{WIDE} --lr 0.01 {flags} --save-dir {tmp_path / name}", 20, "cuda")
        return trainer, [record.value for record in log_file.read(tmp_path / name / log_file.NAME)]

    graphed, records = outcome("graphed", "--diagnostics --diagnostics-interval 4")
    assert graphs(graphed) and records
    eager = outcome("eager", "--diagnostics --diagnostics-interval 4 --no-cuda-graphs")[1]
    assert records == pytest.approx(eager, rel=0.05, abs=1e-4)
    assert_same(state(graphed), state(outcome("plain", "")[0]), 1e-3)


@pytest.mark.parametrize("corpus", ["iwslt14", "ptb", "conll2003", "imdb"])
def test_each_kind_of_task_runs_to_a_score_and_can_be_diagnosed(tmp_path, capsys, corpus):
    assert powernorm("run", corpus, "raw=synthetic", "scale=smoke", "norms=pn", f"out={tmp_path}", "report=false") == 0
    (row,) = rows(tmp_path)
    assert (row["status"], row["hardware"]) == ("ok", torch.cuda.get_device_name()) and float(row["tid_mean"]) > 0
    model = tmp_path / row["run"] / "checkpoint_average.pt"
    assert powernorm("diagnose", model, "--batches", 2, "--batch-tokens", 256) == 0
    assert "coder.layer_norm " in capsys.readouterr().out
