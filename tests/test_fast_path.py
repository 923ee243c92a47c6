"""The fused loss, the fused optimizer and the faster search change no result."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from drivers import LM, TRANSLATION, assert_same, configuration, make_trainer, state, train
from fairseq import optim, search
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.data import Dictionary
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from powernorm_fairseq import hardware
from powernorm_fairseq.kernels import projected_loss
from powernorm_fairseq.models import attention
from powernorm_fairseq.plugin.beam_search import TwoStageBeamSearch

ADAM = "--lr 0.003 --adam-eps 1e-4 --weight-decay 0.1 --clip-norm 0.5"


@pytest.mark.parametrize("kind", ["translation", "lm"])
def test_fifty_updates_follow_stock_fairseq(pairs, text, kind):
    if kind == "translation":
        data, ours = (
            pairs,
            f"{TRANSLATION} --share-all-embeddings --encoder-normalize-before --decoder-normalize-before",
        )
    else:
        data, ours = text, f"{LM} --decoder-normalize-before"
    ours += f" {ADAM} --label-smoothing 0.1"
    fast, batches = make_trainer(data, f"{ours} --norm ln --criterion fused_cross_entropy --optimizer fused_adam")
    stock, _ = make_trainer(
        data, f"{ours.replace('_pn', '')} --criterion label_smoothed_cross_entropy --optimizer adam"
    )
    stock.get_model().load_state_dict(state(fast))
    losses = []
    for number in range(50):
        logs = [trainer.train_step([batches[number % len(batches)]]) for trainer in (fast, stock)]
        losses.append([[log["loss"], log["nll_loss"]] for log in logs])
    fast_losses, stock_losses = torch.tensor(losses).unbind(1)
    assert stock_losses[-1, 0] < 0.85 * stock_losses[0, 0]
    assert_close(fast_losses, stock_losses, rtol=0, atol=0.0011)  # fairseq logs three decimals
    for name, parameter in fast.get_model().named_parameters():
        assert_same(parameter, stock.get_model().get_parameter(name), 2e-4)


@pytest.mark.parametrize("precision", ["", "--fp16 --fp16-no-flatten-grads", "--memory-efficient-fp16"])
def test_vectors_can_be_exempt_from_weight_decay(text, precision):
    flags = f"{LM} --norm ln --optimizer fused_adam --lr 0.01 --fp16-init-scale 1 {precision} --weight-decay"
    none, usual, exempt = (state(train(text, f"{flags} {rest}", 1)) for rest in ("0", "9", "9 --no-decay-on-vectors"))
    assert_same(exempt, {key: (usual if value.dim() > 1 else none)[key] for key, value in exempt.items()})
    assert not any(
        torch.equal(none[key], usual[key]) for key in ("decoder.layer_norm.weight", "decoder.layers.0.fc1.weight")
    )


def test_the_exemption_is_refused_where_fp16_hides_the_vectors(text):
    with pytest.raises(ValueError, match="needs --fp16-no-flatten-grads"):
        flat = [torch.zeros(99, requires_grad=True)]
        optim.build_optimizer(configuration(text, f"{LM} --optimizer fused_adam --no-decay-on-vectors").optimizer, flat)


def test_building_a_model_leaves_the_process_as_it_is(text, monkeypatch):
    for name in hardware.KERNEL_CACHES:
        monkeypatch.delenv(name, raising=False)
    trainer, batches = make_trainer(text, LM)
    assert not os.environ.keys() & hardware.KERNEL_CACHES
    trainer.train_step(batches[:1])
    assert os.environ.keys() >= set(hardware.KERNEL_CACHES)


@given(tokens=st.integers(1, 300), words=st.integers(3, 40), smoothing=st.sampled_from([0, 0.1]))
def test_the_chunked_loss_is_fairseqs(tokens, words, smoothing):
    torch.manual_seed(tokens)
    features, weight = (torch.randn(rows, 5, dtype=torch.float64, requires_grad=True) for rows in (tokens, words))
    target = torch.randint(words, (tokens,))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(projected_loss.CHUNK_LOGITS, "cpu", 1)
        ours = projected_loss.projected_loss(features, weight, target, target.ne(1), smoothing)
    theirs = label_smoothed_nll_loss((features @ weight.t()).log_softmax(1), target, smoothing, ignore_index=1)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(3 * loss, [features, weight]) for loss, _ in (ours, theirs)))


def test_the_loss_never_holds_tokens_by_vocabulary():
    features, weight = torch.randn(4000, 4, requires_grad=True), torch.randn(8000, 4, requires_grad=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        projected_loss.projected_loss(features, weight, torch.randint(8000, (4000,)), torch.ones(4000).bool(), 0.1)[
            0
        ].backward()
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 4000 * 8000 * 4 / 7


@pytest.mark.parametrize("flags", ["", "--share-decoder-input-output-embed"])
def test_the_adaptive_loss_is_that_of_the_models_own_probabilities(text, flags):
    flags += " --adaptive-softmax-cutoff 30,60 --criterion fused_cross_entropy --sample-break-mode eos"
    trainer, (batch, *_) = make_trainer(text, f"{LM} --norm ln --tokens-per-sample 99 {flags}")
    batch["target"][0, :2] = torch.tensor([31, 61])  # which fairseq's adaptive_loss takes for padding
    model, real = trainer.get_model(), batch["target"].ne(1)
    output = model(**batch["net_input"])
    clusters = zip(*model.decoder.adaptive_softmax(output[0][real], batch["target"][real]), strict=True)
    losses = trainer.criterion(model, batch)[0], sum(F.cross_entropy(*each, reduction="sum") for each in clusters)
    assert_same(*([loss, *torch.autograd.grad(loss, list(model.parameters()))] for loss in losses), 1e-3)
    lprobs = model.get_normalized_probs(output, True, batch)
    assert_same(losses[0], -lprobs.gather(2, batch["target"][:, :, None])[real].sum(), 1e-5)


@given(beams=st.integers(1, 5), words=st.integers(600, 1500), step=st.integers(0, 2))
def test_two_stage_search_picks_fairseqs_candidates(beams, words, step):
    torch.manual_seed(words)
    lprobs, scores = torch.randn(3, beams, words), torch.randn(3, beams, step)
    lprobs[0, :, -1] += 4  # past the last whole block
    lprobs[1, :, 70:80] += 4  # all in one block
    ours, theirs = (kind(Dictionary()).step(step, lprobs, scores) for kind in (TwoStageBeamSearch, search.BeamSearch))
    assert_same(ours, theirs)


@pytest.mark.parametrize("keys", [30, attention.MANY_KEYS + 1])
def test_attention_in_bf16_is_that_of_fp32(keys):
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, 2, length, 8, requires_grad=True) for length in (20, keys, keys))
    hidden, dy = torch.rand(2, 1, 20, keys) < 0.5, torch.randn(2, 20, 16)
    found = []
    for dtype in (torch.bfloat16, torch.float32):
        inputs = [x.to(dtype) for x in (q, k, v)]
        y = attention.Attention(16, 2, dropout=0).attend(*inputs, attention.attention_bias(hidden, inputs[0])).float()
        found.append([y, *torch.autograd.grad(y, [q, k, v], dy)])
    assert_same(*found, 0.03)


MANY_SHAPES = """
import sys, torch
from drivers import LM, build
from powernorm_fairseq.kernels.linear import _onednn
cfg, _, model = build(sys.argv[1], LM)
model.prepare_for_inference_(cfg)
for rows in [8, *range(9, 600), 8]:
    _onednn(torch.ones(rows, 16), torch.ones(16, 16))
"""


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_kernels_of_past_batch_shapes_are_not_kept(text):
    environment = {name: value for name, value in os.environ.items() if name not in hardware.KERNEL_CACHES}
    environment["ONEDNN_VERBOSE"] = "profile_create"
    command = [sys.executable, "-c", MANY_SHAPES, str(text)]
    log = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent, text=True)
    assert re.findall(r"create:(\w+),.*,mb8ic16", log) == ["cache_miss", "cache_miss"]
