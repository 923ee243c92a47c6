"""Through fairseq's real trainer, with dropout off unless a test says otherwise."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from drivers import (
    LM,
    TRANSLATION,
    assert_same,
    configuration,
    fairseq,
    make_trainer,
    running_state,
    save,
    saved_weights,
    state,
    train,
    train_on_two_processes,
)
from fairseq import checkpoint_utils, metrics

FP16 = "--fp16 --fp16-no-flatten-grads"


@pytest.fixture(params=["pn", "un"])
def mixed(request):
    """Flags for models with two and with four rules. The penalty is made strong enough to matter."""
    two = f"{TRANSLATION} --encoder-norm {request.param} --decoder-norm rbn --norm-warmup 2 --norm-window 2"
    two += " --norm-mean-weight 20"
    smooth = "--activation-fn gelu --norm-penalty l2_std"  # so that rounding errors stay small
    return SimpleNamespace(two=two, four=f"{two} --encoder-ffn-norm bn --decoder-ffn-norm pn_v {smooth}")


def padded(batch, extra):
    def right(tokens):
        return F.pad(tokens, (0, extra), value=1)

    inputs = batch["net_input"]
    source = F.pad(inputs["src_tokens"], (extra, 0), value=1)
    inputs = {**inputs, "src_tokens": source, "prev_output_tokens": right(inputs["prev_output_tokens"])}
    return {**batch, "target": right(batch["target"]), "net_input": inputs}


@pytest.mark.parametrize("flags", ["--layernorm-embedding", "--placement post --criterion fused_cross_entropy"])
def test_extra_padding_changes_no_weight(pairs, flags, mixed):
    trainer, batches = make_trainer(pairs, f"{mixed.four} {flags}")
    for batch in batches[:4]:
        trainer.train_step([padded(batch, 5)])
    assert_same(state(trainer), state(train(pairs, f"{mixed.four} {flags}")), 2e-5)


def test_recomputation_changes_nothing(pairs, mixed):
    flags = f"{mixed.four} --dropout 0.1 --attention-dropout 0.1"
    assert_same(state(train(pairs, f"{flags} --checkpoint-activations")), state(train(pairs, flags)))


@pytest.mark.parametrize(
    "flags",
    [FP16, "--memory-efficient-fp16 --optimizer fused_adam --lr 0.001", f"{FP16} --criterion fused_cross_entropy"],
)
def test_the_loss_scale_changes_neither_nu_nor_the_rbn_gradient(pairs, flags, mixed):
    def outcome(scale, more=""):
        trainer, batches = make_trainer(
            pairs, f"{mixed.two} {flags} --norm-mean-weight 2 --fp16-init-scale {scale} --batch-size 1 {more}"
        )
        trainer.train_step(batches[:1])
        assert trainer.get_num_updates() == 1
        model = trainer.get_model()
        gradient = model.decoder.layers[0].self_attn.out_proj.bias.grad.float()
        assert model.encoder.layer_norm.nu.dtype == torch.float32
        return model.encoder.layer_norm.nu, gradient / gradient.norm()

    (nu, gradient), (scaled_nu, scaled_gradient) = outcome(1), outcome(1024)
    assert (scaled_nu - nu).norm() < 0.02 * nu.norm()
    assert (scaled_gradient - gradient).norm() < 0.02
    assert (outcome(1, "--norm-mean-weight 0")[1] - gradient).norm() > 0.2  # the penalty is in it


def test_an_fp16_overflow_leaves_no_trace(pairs, monkeypatch, mixed):
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)  # fairseq calls it, even on a CPU
    trainer, batches = make_trainer(pairs, f"{mixed.four} {FP16} --fp16-init-scale 8")
    before = state(trainer)
    weight = trainer.get_model().decoder.output_projection.weight
    hook = weight.register_hook(lambda grad: grad * torch.inf)  # the norms' own sums stay finite
    trainer.train_step([batches[1]])
    assert trainer.get_num_updates() == 0
    assert_same(state(trainer), before)
    hook.remove()
    trainer.train_step([batches[0]])
    assert_same(state(trainer), state(train(pairs, f"{mixed.four} {FP16} --fp16-init-scale 4", updates=1)))


def test_an_amp_overflow_leaves_no_trace(pairs, monkeypatch, mixed):
    # fairseq asks for CUDA's scaler, which does nothing on a CPU.
    monkeypatch.setattr(torch.cuda.amp, "GradScaler", lambda **options: torch.amp.GradScaler("cpu", **options))
    trainer, batches = make_trainer(pairs, f"{mixed.four} --amp --fp16-init-scale 1024")
    factors = iter([1, torch.inf, 1, 1, 1])
    trainer.get_model().decoder.output_projection.weight.register_hook(lambda grad: grad * next(factors))
    for batch in batches[:4]:
        trainer.train_step([batch])
    assert trainer.optimizer.scaler.get_scale() == 512
    assert_same(state(trainer), state(train(pairs, mixed.four)), 1e-5)


def test_running_out_of_memory_leaves_no_trace(pairs, mixed):
    def fail(grad):
        raise RuntimeError("CUDA out of memory")

    trainer, batches = make_trainer(pairs, mixed.four)
    trainer._log_oom = lambda error: None  # it asks CUDA for a report
    hook = trainer.get_model().encoder.embed_tokens.weight.register_hook(fail)  # once every norm has done its part
    assert trainer.train_step([batches[1]]) is None
    hook.remove()
    trainer.train_step([batches[0]])
    assert_same(state(trainer), state(train(pairs, mixed.four, updates=1)))


def test_a_dummy_batch_gives_no_gradient_and_no_statistics(pairs, mixed):
    trainer = train(pairs, mixed.four)
    before = state(trainer)
    assert before["encoder.layer_norm.nu"].all()
    trainer.task.reduce_metrics = lambda *_: None  # which would divide by its size, zero
    trainer.train_step([{}])
    assert not any(parameter.grad.any() for parameter in trainer.model.parameters())
    assert_same(state(trainer), before)


def test_past_warm_up_the_papers_backward_ignores_how_a_batch_is_split(pairs):
    flags = f"{TRANSLATION} --decoder-norm pn --norm-warmup 0"

    def outcome(rule, parts):
        trainer, _ = make_trainer(pairs, f"{flags} --norm-backward {rule}")
        data = trainer.task.dataset("train")
        for rows in torch.arange(36).view(3, parts, -1).tolist():
            trainer.train_step([data.collater([data[i] for i in part]) for part in rows])
        return state(trainer)

    assert_same(outcome("paper", 3), outcome("paper", 1), 1e-5)
    with pytest.raises(AssertionError):
        assert_same(outcome("released", 3), outcome("released", 1), 1e-5)


@pytest.mark.parametrize("mode", ["autocast", "common.bf16"])
def test_bf16_follows_fp32(pairs, mode, mixed):
    cfg = configuration(
        pairs, f"{mixed.four} --criterion fused_cross_entropy" + " --autocast bf16" * (mode == "autocast")
    )
    cfg.common.bf16 = mode == "common.bf16"
    trainer, batches = make_trainer(pairs, "", cfg=cfg)
    for batch in batches[:4]:
        trainer.train_step([batch])
    exact = running_state(train(pairs, mixed.four))
    assert_same(running_state(trainer), exact, 0.05)
    assert not torch.equal(running_state(trainer)["encoder.layer_norm.nu"], exact["encoder.layer_norm.nu"])


@pytest.mark.parametrize("tied", ["", "--share-decoder-input-output-embed"])
def test_an_adaptive_softmax_trains_in_bf16(text, tied):
    flags = f"{LM} --adaptive-softmax-cutoff 30,60 --criterion adaptive_loss --ddp-backend legacy_ddp {tied}"
    in_bf16, exact = (list(train(text, each).model.parameters()) for each in (f"{flags} --autocast bf16", flags))
    assert_same(in_bf16, exact, 0.05)


def test_a_dropped_layer_keeps_its_state(pairs, mixed):
    trainer = train(pairs, f"{mixed.four} --encoder-layerdrop 0.5 --optimizer fused_adam --lr 0.001", updates=8)
    encoder = trainer.get_model().encoder
    assert encoder.layer_norm.updates == 8
    for layer in encoder.layers:
        assert 0 < layer.self_attn_layer_norm.updates == trainer.optimizer.optimizer.state[layer.fc1.bias]["step"] < 8


def test_the_penalty_is_logged_apart_from_the_loss(pairs):
    def logged(norm):
        trainer, batches = make_trainer(pairs, f"{TRANSLATION} --norm {norm}")
        with metrics.aggregate(new_root=True) as meters:
            trainer.train_step(batches[:1])
        return meters.get_smoothed_values()

    bn, rbn = logged("bn"), logged("rbn")
    assert rbn["loss"] == bn["loss"] and rbn["rbn_penalty"] > 0 and "rbn_penalty" not in bn


def test_ema_weights_load_with_all_their_norms(pairs, tmp_path, mixed):
    trainer = train(pairs, f"{mixed.four} --store-ema --ema-decay 0")
    averaged = checkpoint_utils.load_ema_from_checkpoint(save(trainer, tmp_path / "model.pt"))["model"]
    fresh, _ = make_trainer(pairs, mixed.four)
    fresh.get_model().load_state_dict({key: value for key, value in averaged.items() if "version" not in key})
    assert_same(state(fresh), state(trainer))


def test_fine_tuning_goes_on_from_the_running_state(pairs, tmp_path, mixed):
    trainer = train(pairs, mixed.four)
    tuned, batches = make_trainer(pairs, mixed.four)
    tuned.load_checkpoint(save(trainer, tmp_path / "model.pt"), reset_optimizer=True)
    assert tuned.get_num_updates() == 0
    for each in (trainer, tuned):  # plain SGD has no state to lose, so a second warm-up would show
        each.train_step([batches[0]])
    assert_same(state(tuned), state(trainer))


def test_mixed_batches_have_every_sentence_once_and_as_many_real_tokens(pairs):
    def epochs(flags):
        trainer, _ = make_trainer(pairs, f"{TRANSLATION} --required-batch-size-multiple 1 {flags}")
        trainer.task.load_dataset("valid")
        iterators = [trainer.get_train_iterator(1), trainer.get_valid_iterator("valid")]
        found = [list(each.next_epoch_itr(shuffle=False)) for each in iterators]
        return found[0], list(trainer.get_train_iterator(2, load_dataset=False).next_epoch_itr(shuffle=False)), found[1]

    def ids(batches):
        return [sorted(batch["id"].tolist()) for batch in batches]

    def padding(batches):
        return sum(batch["net_input"]["src_tokens"].eq(1).sum() for batch in batches)

    (grouped, _, validation), (first, second, same_validation) = epochs(""), epochs("--mixed-batches")
    assert sorted(sum(ids(first), [])) == sorted(sum(ids(second), [])) == list(range(150))
    assert len(first) == len(grouped) and padding(first) > 3 * padding(grouped)
    assert ids(first)[0] not in ids(second) and ids(validation) == ids(same_validation)


def batches_in_an_epoch(pairs, flags):
    return len(make_trainer(pairs, flags)[1])


@pytest.mark.parametrize(("sentences", "odd"), [(25, False), (30, True)])
def test_two_processes_equal_update_freq_two(pairs, tmp_path, sentences, odd, mixed):
    flags = f"{mixed.four} --max-tokens 4000 --batch-size {sentences} --required-batch-size-multiple 1 --max-epoch 2"
    assert batches_in_an_epoch(pairs, flags) % 2 == odd
    fairseq("train", pairs, f"{flags} --update-freq 2 --save-dir {tmp_path}/one")
    for stop in (1, 2):  # resuming on the way
        train_on_two_processes(pairs, f"{flags} --max-epoch {stop} --save-dir {tmp_path}/two")
    assert saved_weights(tmp_path / "two")["encoder.layer_norm.updates"] == 6
    assert_same(saved_weights(tmp_path / "two"), saved_weights(tmp_path / "one"), 2e-5)


def test_synchronised_statistics_equal_one_large_batch(pairs, tmp_path, mixed):
    flags = f"{mixed.four} --max-tokens 40000 --required-batch-size-multiple 1 --max-epoch 3 --no-epoch-checkpoints"
    fairseq("train", pairs, f"{flags} --batch-size 150 --save-dir {tmp_path}/one")
    train_on_two_processes(pairs, f"{flags} --batch-size 90 --norm-sync --save-dir {tmp_path}/two")
    train_on_two_processes(pairs, f"{flags} --batch-size 150 --norm-sync --save-dir {tmp_path}/dummy")
    for folder in ("two", "dummy"):
        assert_same(saved_weights(tmp_path / folder), saved_weights(tmp_path / "one"), 5e-5)


@pytest.mark.parametrize("norm", ["pn", "un --mixed-batches"])
def test_a_resumed_run_equals_an_uninterrupted_one(text, tmp_path, norm):
    # Wide enough for the compiled dropout and norms.
    flags = f"{LM} --norm {norm} --decoder-embed-dim 128 --decoder-input-dim 128 --decoder-output-dim 128"
    flags += " --decoder-ffn-embed-dim 1024 --dropout 0.1 --activation-dropout 0.1"
    flags += " --norm-warmup 2 --optimizer fused_adam --lr 0.001 --criterion fused_cross_entropy --max-tokens 640"
    assert 3 < batches_in_an_epoch(text, flags) < 7
    fairseq("train", text, f"{flags} --max-update 9 --save-dir {tmp_path}/whole")
    for stop in (3, 7, 9):  # in the first epoch, and in a later one
        fairseq("train", text, f"{flags} --max-update {stop} --save-dir {tmp_path}/resumed")
    assert_same(saved_weights(tmp_path / "resumed"), saved_weights(tmp_path / "whole"))
