"""`--diagnostics` and `powernorm diagnose`, through real fairseq."""

import csv
import re

import pytest
import torch
from drivers import (
    LM,
    TRANSLATION,
    assert_same,
    fairseq,
    make_trainer,
    powernorm,
    save,
    state,
    train,
    train_on_two_processes,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from powernorm_fairseq.diagnostics import log_file
from powernorm_fairseq.errors import UserError

FINAL = "encoder.layer_norm"


def recording(folder, interval=1):
    return f"--diagnostics --diagnostics-interval {interval} --save-dir {folder}"


def recorded(folder):
    records = list(log_file.read(folder / log_file.NAME))
    values = {record[:-1]: record.value for record in records}
    assert len(values) == len(records), "a record is repeated"
    return values


def updates(folder):
    return sorted({key[0] for key in recorded(folder)})


@pytest.mark.parametrize(
    "flags",
    [
        "--norm pn --norm-warmup 2 --decoder-norm rbn --layernorm-embedding",
        "--norm rms --criterion fused_cross_entropy --optimizer fused_adam --lr 0.001",
        "--norm bn --placement post --autocast bf16",
        "--norm pn_v --checkpoint-activations --encoder-layerdrop 0.4 --store-ema",
    ],
)
def test_recording_changes_no_weight(pairs, tmp_path, flags):
    flags = f"{TRANSLATION} --dropout 0.2 {flags}"
    assert_same(state(train(pairs, f"{flags} {recording(tmp_path, 2)}")), state(train(pairs, flags)))
    assert updates(tmp_path) == [2, 4] and torch.tensor([*recorded(tmp_path).values()]).isfinite().all()


def test_the_shadow_is_what_bn_and_pn_keep_themselves(pairs, tmp_path):
    flags = f"{TRANSLATION} --norm bn --decoder-norm pn --norm-warmup 0 --norm-alpha-fwd 0.8 --norm-momentum 0.2"
    flags += " --checkpoint-activations"
    trainer, batches = make_trainer(pairs, f"{flags} {recording(tmp_path)}")
    model = trainer.get_model()
    for number in range(3):
        trainer.train_step([{}, batches[number], batches[3]])
        trainer.valid_step(batches[4])
    shadow, bn = trainer.task.update_hook.recorder.shadow, model.encoder.layer_norm
    assert_same(shadow[FINAL][:2], (bn.running_mean, bn.running_var), 1e-6)
    assert_same(shadow["decoder.layer_norm"].power, model.decoder.layer_norm.running_power, 1e-6)

    mean, std = bn.running_mean.clone(), bn.running_var.sqrt()
    trainer.train_step(batches[:1])
    moved = (bn.running_mean - mean).norm() / bn.momentum  # = ‖μ_B − μ‖
    assert recorded(tmp_path)[4, FINAL, "tid_mean", None] == pytest.approx(float(moved / std.norm()), rel=1e-3)


def test_ln_has_the_shadow_that_bn_would_have_on_the_same_input(pairs, tmp_path):
    def first_layers(norm):
        flags = f"{TRANSLATION} --norm {norm} --decoder-norm {norm} --lr 0 --checkpoint-activations"
        trainer, batches = make_trainer(pairs, f"{flags} {recording(tmp_path / norm, 2)}")
        for number in range(3):
            trainer.train_step([{}, batches[number], batches[3]])
            trainer.valid_step(batches[4])
        shadow = trainer.task.update_hook.recorder.shadow
        return [tuple(shadow[f"{side}.layers.0.self_attn_layer_norm"]) for side in ("encoder", "decoder")]

    assert_same(first_layers("ln"), first_layers("bn"), 1e-6)


def test_an_overflow_and_the_loss_scale_leave_no_trace(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda.amp, "GradScaler", lambda **options: torch.amp.GradScaler("cpu", **options))
    trainer, batches = make_trainer(pairs, f"{TRANSLATION} --amp --fp16-init-scale 1024 {recording(tmp_path / 'amp')}")
    factors = iter([1, torch.inf, 1, 1])
    trainer.get_model().decoder.output_projection.weight.register_hook(lambda grad: grad * next(factors))
    for batch in batches[:3]:
        trainer.train_step([batch])
    train(pairs, f"{TRANSLATION} {recording(tmp_path / 'plain')}", updates=3)
    assert recorded(tmp_path / "amp") == pytest.approx(recorded(tmp_path / "plain"), rel=0.01, abs=1e-6)


def test_the_spectrum_is_that_of_the_embeddings_that_the_model_looks_up(text, tmp_path):
    flags = f"{LM} --adaptive-softmax-cutoff 30,60 --criterion adaptive_loss --ddp-backend legacy_ddp"
    trainer = train(text, f"{flags} --share-decoder-input-output-embed {recording(tmp_path)}", updates=1)
    words = torch.arange(len(trainer.task.target_dictionary))
    values = torch.linalg.svdvals(trainer.get_model().decoder.embed_tokens(words).detach())
    found = [recorded(tmp_path)[1, "decoder.embed_tokens", "singular_value", rank] for rank in range(1, 17)]
    assert found == pytest.approx((values / values[0]).tolist(), rel=1e-3)


@pytest.mark.parametrize("width", [16, 128])  # the wider model packs its batches
def test_the_largest_logit_is_that_of_the_sentences_taken_one_by_one(pairs, tmp_path, monkeypatch, width):
    flags = f"{TRANSLATION} --encoder-embed-dim {width} --decoder-embed-dim {width} --norm ln --lr 0 --mixed-batches"
    trainer, batches = make_trainer(pairs, f"{flags} {recording(tmp_path)}")
    trainer.train_step(batches[:1])
    model, inputs, expected = trainer.get_model(), batches[0]["net_input"], {}
    assert inputs["src_tokens"].eq(1).any() and inputs["prev_output_tokens"].eq(1).any()
    for name, attention in model.named_modules():
        if name.endswith("_attn"):

            def attend(q, k, v, bias, name=name, attend=attention.attend):
                logits = q @ k.mT / (width / 2) ** 0.5 + (0 if bias is None else bias)
                expected[name] = max(expected.get(name, 0), logits.amax(-1).abs().max().item())
                return attend(q, k, v, bias)

            monkeypatch.setattr(attention, "attend", attend)
    for source, previous in zip(inputs["src_tokens"], inputs["prev_output_tokens"], strict=True):
        model(source[source != 1][None], None, previous[previous != 1][None])
    found = {key[1]: value for key, value in recorded(tmp_path).items() if key[2] == "largest_logit"}
    assert len(found) == 6 and found == pytest.approx(expected, rel=1e-3)


def test_records_survive_a_resume_and_reach_tensorboard(text, tmp_path):
    flags = f"{LM} --arch transformer_lm_pn_ptb --norm ln --dropout 0.1 --max-update 12 --save-interval-updates 5"
    fairseq("train", text, f"{flags} {recording(tmp_path, 2)} --tensorboard-logdir {tmp_path}/board")
    path = tmp_path / log_file.NAME
    whole = path.read_bytes()
    events = EventAccumulator(str(tmp_path / "board" / "diagnostics")).Reload().Scalars("tid_std/decoder.layer_norm")
    expected = {n: recorded(tmp_path)[n, "decoder.layer_norm", "tid_std", None] for n in range(2, 13, 2)}
    assert {event.step: event.value for event in events} == pytest.approx(expected, rel=1e-4)

    path.write_bytes(whole[: whole.index(b"\n10,") + 2])  # killed while writing, some updates after a checkpoint
    fairseq("train", text, f"{flags} {recording(tmp_path, 2)} --restore-file {next(tmp_path.glob('*_5.pt'))}")
    assert path.read_bytes() == whole

    fairseq("train", text, f"{flags} {recording(tmp_path, 2)} --reset-optimizer --reset-dataloader --max-update 3")
    assert updates(tmp_path) == [2, 3] and [p.read_bytes() for p in tmp_path.glob("diagnostics.*.csv")] == [whole]


def test_on_a_trained_model_the_shadow_starts_from_its_statistics(text, tmp_path):
    trainer, batches = make_trainer(text, f"{LM} --norm ln --lr 0 {recording(tmp_path)}")
    trainer.load_checkpoint(save(train(text, f"{LM} --norm ln --lr 0"), tmp_path / "model.pt"))
    for _ in range(2):
        trainer.train_step(batches[:1])
    assert updates(tmp_path) == [6] and recorded(tmp_path)[6, "decoder.layer_norm", "tid_mean", None] < 1e-5


def test_of_two_processes_the_first_records(text, tmp_path):
    train_on_two_processes(text, f"{LM} --norm-sync --max-update 4 {recording(tmp_path, 2)}")
    assert updates(tmp_path) == [2, 4] and (4, "decoder.layer_norm", "nu", None) in recorded(tmp_path)


def test_format_1_is_read_and_a_damaged_line_is_named(tmp_path):
    path = tmp_path / log_file.NAME
    path.write_bytes(b"\xef\xbb\xbfupdate,layer,measure,rank,value\r\n5,a,nu,,1e-3\r\n5,b,singular_value,2,0.5\r\n7,a")
    assert list(log_file.read(path)) == [(5, "a", "nu", None, 0.001), (5, "b", "singular_value", 2, 0.5)]
    path.write_text("update,layer,measure,rank,value\n5,a,nu,,many\n")
    with pytest.raises(UserError, match="Line 2 of"):
        list(log_file.read(path))


def diagnosed(checkpoint, *options):
    output = f"{checkpoint}.csv"
    assert powernorm("diagnose", checkpoint, "--batch-tokens", 64, 600, "--output", output, *options) == 0
    with open(output) as file:
        return {(int(size), layer, name): float(value) for size, layer, name, value in [*csv.reader(file)][1:]}


def test_a_stock_checkpoint_is_diagnosed_as_ours_with_its_weights_is(pairs, tmp_path, capsys):
    flags = f"{TRANSLATION} --encoder-normalize-before --decoder-normalize-before --layernorm-embedding"
    flags += " --encoder-layerdrop 0.5"
    ours, stock = train(pairs, f"{flags} --norm ln"), train(pairs, flags.replace("_pn", ""), updates=1)
    stock.get_model().load_state_dict(state(ours))
    found = diagnosed(save(ours, tmp_path / "ours.pt"))
    assert diagnosed(save(stock, tmp_path / "stock.pt")) == pytest.approx(found, rel=0.002, abs=1e-6)
    assert found[600, "encoder.layers.1.final_layer_norm", "tokens"] == found[600, FINAL, "tokens"]
    assert found[64, FINAL, "tid_mean"] > 1.5 * found[600, FINAL, "tid_mean"] > 0
    assert re.search(rf"{FINAL} +\| +64 \| +{found[64, FINAL, 'tid_mean']:.3f}"[:-1], capsys.readouterr().out)


def test_diagnosing_leaves_the_running_state_alone(text, tmp_path):
    trainer = train(text, f"{LM} --norm-warmup 1")
    found = diagnosed(save(trainer, tmp_path / "model.pt"))
    nu = float(trainer.get_model().decoder.layer_norm.nu.norm())
    assert [found[size, "decoder.layer_norm", "nu"] for size in (64, 600)] == pytest.approx([nu, nu], rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--batch-tokens", 5], "gives 0 batches of 5 tokens"),
        (["--batch-tokens", 10**6], "gives 1 batches"),
        (["--data", "nowhere"], "pass --data DIR"),
        (["--batches", 1], "at least 2"),
    ],
)
def test_diagnose_refuses_in_one_sentence(text, tmp_path, capsys, options, message):
    assert powernorm("diagnose", save(train(text, LM, updates=1), tmp_path / "model.pt"), *options) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
