"""The Numba loops of attention, the loss and search give what plain PyTorch and fairseq's generator give."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from drivers import LM, TRANSLATION, assert_same, make_trainer, state, train
from fairseq.sequence_generator import SequenceGenerator
from hypothesis import given
from hypothesis import strategies as st

from powernorm_fairseq.kernels import backends, cpu_attention, cpu_dropout, cpu_softmax, projected_loss
from powernorm_fairseq.models.packing import Packing
from powernorm_fairseq.models.row_cache import RowCache
from powernorm_fairseq.norms import NORMS, build_norm
from powernorm_fairseq.plugin import plain_search

TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 3e-2}
DTYPES = st.sampled_from(list(TOLERANCE))


@pytest.fixture
def compiled(monkeypatch):
    """Call it, and the toy models of these tests take the loops too."""

    def from_now_on():
        monkeypatch.setattr(backends, "MIN_COMPILED_WIDTH", 0)
        monkeypatch.setattr(backends, "MIN_COMPILED_CPU_ELEMENTS", 0)

    return from_now_on


@given(
    lengths=st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=3),
    size=st.sampled_from([3, 16, 21, 48]),
    kind=st.sampled_from(["self", "causal", "source"]),
    dtype=DTYPES,
)
def test_packed_attention_is_pytorchs_on_each_sentence(lengths, size, kind, dtype):
    torch.manual_seed(size)
    own, other = np.array(lengths).T
    other, width = other if kind == "source" else own, 2 * size
    starts, key_starts = (np.append(0, each.cumsum()) for each in (own, other))
    queries = torch.randn(starts[-1] + 2, width * (1 if kind == "source" else 3)).to(dtype).requires_grad_()
    memory = torch.randn(key_starts[-1] + 1, 2 * width).to(dtype).requires_grad_() if kind == "source" else None
    plan = cpu_attention.Plan(starts, key_starts, width, 2, kind == "causal", cpu_dropout.mask(0, 0))
    ours = cpu_attention.attend(queries, memory, plan)

    columns = queries[:, :width], *(queries if memory is None else memory)[:, -2 * width :].chunk(2, 1)
    heads = [part.float().unflatten(1, (2, size)).transpose(0, 1) for part in columns]
    split = [part[:, : sum(n)].split(n.tolist(), 1) for part, n in zip(heads, (own, other, other), strict=True)]
    mixed = [F.scaled_dot_product_attention(*qkv, is_causal=kind == "causal") for qkv in zip(*split, strict=True)]
    theirs = F.pad(torch.cat(mixed, 1).transpose(0, 1).flatten(1), (0, 0, 0, 2)).to(dtype)
    inputs, dy = [each for each in (queries, memory) if each is not None], torch.randn_like(ours)
    assert_same(*([y, *torch.autograd.grad(y, inputs, dy)] for y in (ours, theirs)), TOLERANCE[dtype])


def test_dropout_on_packed_attention_has_its_rate_and_its_gradient():
    torch.manual_seed(0)
    starts = np.array([0, 64])
    plan = cpu_attention.Plan(starts, starts, 128, 2, False, cpu_dropout.mask(0.25, 7))
    q, k = torch.randn(2, 64, 128).div(3).requires_grad_().unbind()
    v = torch.eye(64).repeat(1, 2).requires_grad_()  # so that the output is the weights themselves
    ours = cpu_attention.attend(torch.cat([q, k, v], 1), None, plan)
    kept = ours.ne(0).view(64, 2, 64).transpose(0, 1)
    for mask, rate in ((kept, 0.75), (kept[0] & kept[1], 0.75**2), (kept & kept.roll(1, 1), 0.75**2)):
        assert mask.float().mean() == pytest.approx(rate, abs=0.025)
    q_heads, k_heads, v_heads = (part.view(64, 2, 64).transpose(0, 1) for part in (q, k, v))
    theirs = (((q_heads @ k_heads.mT / 8).softmax(2) * kept / 0.75) @ v_heads).transpose(0, 1).flatten(1)
    dy = torch.randn(64, 128)
    assert_same(*([y, *torch.autograd.grad(y, [q, k, v], dy)] for y in (ours, theirs)), 1e-5)


@given(rows=st.integers(1, 40), words=st.integers(2, 99), spread=st.sampled_from([1, 100]), dtype=DTYPES)
def test_the_losss_softmax_is_pytorchs(rows, words, spread, dtype):
    torch.manual_seed(words)
    logits, target = (torch.randn(rows, words) * spread).to(dtype), torch.randint(words, (rows,))
    terms, gradient = projected_loss._log_probabilities(logits, target[:, None], 0.01, 0.9, None, True)
    assert_same(cpu_softmax.log_probabilities(logits, target, 0.01, 0.9, True), terms, 1e-4)
    assert_same(logits, gradient, TOLERANCE[dtype] / 4)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_the_loops_hide_no_overflow(bad, dtype):
    for column in (0, 17, 32):
        x = torch.ones(3, 99, dtype=dtype)
        x[1, column] = bad
        plan = cpu_attention.Plan(np.array([0, 3]), np.array([0, 3]), 33, 1, False, cpu_dropout.mask(0, 0))
        assert not cpu_attention.attend(x, None, plan)[1].isfinite().any()
        assert cpu_softmax.log_probabilities(x, torch.full((3,), 5), 0, 1, True)[:, 0].isfinite().tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "flags",
    [
        f"{TRANSLATION} --decoder-norm rbn --left-pad-target --diagnostics",
        f"{TRANSLATION} --norm ln --qk-norm --placement sandwich --checkpoint-activations --encoder-embed-dim 12",
        f"{LM} --norm bn --placement deepnorm --sample-break-mode eos --tokens-per-sample 99",
        f"{LM} --norm un --adaptive-softmax-cutoff 30,60 --share-decoder-input-output-embed",
    ],
    ids=["rbn", "qk-norm", "bn", "adaptive"],
)
def test_packed_training_gives_the_weights_of_padded_training(pairs, text, compiled, flags, tmp_path, monkeypatch):
    flags += f" --criterion fused_cross_entropy --activation-fn gelu --norm-penalty l2_std --save-dir {tmp_path}"
    data, packed, of = text if "language_modeling" in flags else pairs, [], Packing.of
    monkeypatch.setattr(Packing, "of", lambda *arguments: packed.append(of(*arguments)) or packed[-1])
    padded = state(train(data, flags))
    assert not packed
    compiled()
    assert_same(state(train(data, flags)), padded, 1e-4)
    assert any(packing.padding is not None for packing in packed)


def test_a_users_own_forward_is_never_given_a_packed_batch(pairs, compiled, restored_names):
    shapes = set()
    NORMS.register("own")(type("Own", (NORMS["none"],), {"forward": lambda _, x, mask: shapes.add(x.shape[:2]) or x}))
    compiled()
    trainer, (batch, *_) = make_trainer(pairs, f"{TRANSLATION} --norm own")
    trainer.train_step([batch])
    assert shapes == {batch["net_input"]["src_tokens"].shape}


@pytest.fixture(scope="module", params=["", "--qk-norm --placement sandwich --decoder-norm pn"])
def trained(pairs, request):
    trainer = train(pairs, f"{TRANSLATION} {request.param} --optimizer adam --lr 0.01", updates=30)
    data = trainer.task.dataset("train")
    return trainer.task, trainer.get_model().eval(), data.collater([data[i] for i in range(21)])


SEARCHES = {
    "plain": [{"beam": 1}, {"beam": 5}, {"lenpen": 0.2, "unkpen": -9.0}, {"min_len": 9, "max_len_b": 9}],
    "fairseq's": [
        {"no_repeat_ngram_size": 2},
        {"temperature": 0.5},
        {"beam": 4, "diverse_beam_groups": 2},
        {"beam": 60},
    ],
}
SEARCHES["plain"] += [{"unnormalized": True, "max_len_a": 0.5, "max_len_b": 1}]


@pytest.mark.parametrize(("path", "options"), [(p, o) for p, cases in SEARCHES.items() for o in cases], ids=str)
def test_search_finds_what_fairseqs_generator_finds(trained, compiled, monkeypatch, path, options):
    task, model, batch = trained
    used, generate, step = set(), SequenceGenerator._generate, RowCache.begin_step
    monkeypatch.setattr(SequenceGenerator, "_generate", lambda *a, **k: used.add("fairseq's") or generate(*a, **k))
    monkeypatch.setattr(RowCache, "begin_step", lambda *a: used.add("loops") or step(*a))

    def search():
        used.clear()
        generator = task.build_generator([model], type("Options", (), {"max_len_b": 25, **options}))
        return [beams[:5] for beams in task.inference_step(generator, [model], batch)]

    theirs = search()
    assert used == {"fairseq's"}
    compiled()
    assert_same(search(), theirs, 1e-4)
    assert used == {"loops", path} - {"plain"}


def test_a_model_that_gives_nan_is_left_to_fairseq(trained, compiled):
    task, model, batch = trained
    compiled()
    generator = task.build_generator([model], None)
    with torch.no_grad(), model.decoder.output_projection.register_forward_hook(lambda _, x, y: y * torch.nan):
        assert plain_search._Search(generator, cpu_softmax, batch["net_input"]["src_tokens"]).run() is None


def test_a_large_output_is_that_of_its_parts():
    layer, x = build_norm("pn", 256).eval(), torch.randn(4100, 256)
    with torch.no_grad():
        assert layer(x).equal(torch.cat([layer(part) for part in x.split(1025)]))
