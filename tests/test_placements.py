"""Placements and QK-norm against their formulas, and every norm and placement in every kind of model."""

import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from drivers import COMMON, ENCODER, LM, TRANSLATION, assert_same, build, planned, powernorm, rows, state, train
from fairseq.data.data_utils import collate_tokens

from powernorm_fairseq.diagnostics import log_file
from powernorm_fairseq.kernels import backends
from powernorm_fairseq.models.layer import Context
from powernorm_fairseq.models.placements import PLACEMENTS
from powernorm_fairseq.norms import NORMS
from powernorm_fairseq.norms.registry import sited_norms

EXAMPLE = Path(__file__).parents[1] / "docs" / "my_placements"
LABELLING = f"--task labelling --arch transformer_encoder_pn --criterion cross_entropy {ENCODER} {COMMON}"
ARRANGEMENTS = [*(f"--placement {name}" for name in PLACEMENTS), "--qk-norm", "--qk-norm --placement sandwich"]

# F is the block, N and M its norms, in the second of two layers.
FORMULAS = {
    "pre": lambda x, F, N, M: x + F(N(x)),
    "post": lambda x, F, N, M: N(x + F(x)),
    "sandwich": lambda x, F, N, M: x + M(F(N(x))),
    "deepnorm": lambda x, F, N, M: N(4**0.25 * x + F(x)),
    "lns": lambda x, F, N, M: x + F(N(x) / 2**0.5),
}


@pytest.mark.parametrize("qk_norm", [False, True])
@pytest.mark.parametrize("placement", FORMULAS)
def test_a_layer_computes_its_formula(text, restored_names, placement, qk_norm):
    runpy.run_path(str(EXAMPLE / "__init__.py"))
    decoder = build(text, f"{LM} --norm ln --placement {placement}" + " --qk-norm" * qk_norm)[2].decoder.double()
    layer, attention = decoder.layers[1], decoder.layers[1].self_attn
    for parameter in layer.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)

    def attend(x):
        q, k, v = attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)
        if qk_norm:
            q, k = (
                h / (h.square().mean(-1, True) + 1e-5).sqrt() * attention.norms[n].weight
                for n, h in (("q", q), ("k", k))
            )
        q, k, v = (h.unflatten(-1, (2, 8)).transpose(1, 2) for h in (q, k, v))
        return attention.out_proj(((q @ k.mT / 8**0.5).softmax(-1) @ v).transpose(1, 2).flatten(2))

    x, dy = torch.randn(2, 3, 5, 16, dtype=torch.float64)
    x, formula = x.requires_grad_(), FORMULAS[placement]
    h = formula(x, attend, layer.self_attn_layer_norm, layer.self_attn_output_layer_norm)
    y = formula(h, lambda h: layer.fc2(F.relu(layer.fc1(h))), layer.final_layer_norm, layer.final_output_layer_norm)
    ours, inputs = layer(x, Context(None, None)), [x, *layer.parameters()]
    assert_same((ours, torch.autograd.grad(ours, inputs, dy)), (y, torch.autograd.grad(y, inputs, dy)), 1e-10)
    assert (decoder.layer_norm is None) == (placement in ("post", "deepnorm"))


def test_deepnorms_constants_and_initial_weights(pairs, text):
    flags = f"{TRANSLATION} --encoder-layers 3"
    deep, post = (build(pairs, f"{flags} --placement {name}")[2] for name in ("deepnorm", "post"))
    depths = (3**4 * 2) ** (1 / 16)
    betas = {"encoder": 1.15 / depths, "decoder": 24**-0.25}
    for name, plain in post.named_parameters():
        scaled = any(part in name for part in ("v_proj", "out_proj", "fc1", "fc2"))
        assert_same(deep.get_parameter(name), plain * (betas[name[:7]] if scaled else 1), 1e-7)
    alphas = [stack.layers[0].final_placement.alpha for stack in (deep.encoder, deep.decoder)]
    assert alphas == pytest.approx([0.81 * depths, 6**0.25])
    assert build(text, f"{LM} --placement deepnorm")[2].decoder.layers[0].final_placement.beta == 0.5
    with pytest.raises(RuntimeError, match="is_placement_deepnorm"):
        post.load_state_dict(deep.state_dict())


def test_a_norm_carries_its_site(pairs):
    norms = sited_norms(build(pairs, f"{TRANSLATION} --placement sandwich --layernorm-embedding --decoder-layers 1")[2])
    sites = [(norm.site.role, norm.site.depth) for norm in norms.values() if norm.site.stack == "decoder"]
    blocks = [(role + end, 1) for role in ("self_attn", "encoder_attn", "ffn") for end in ("", "_output")]
    assert sites == [("embedding", 0), *blocks, ("final", 2)]


@pytest.mark.parametrize("flags", [*ARRANGEMENTS, *(f"--norm {name} --decoder-norm {name}" for name in NORMS)])
def test_cached_search_gives_the_scores_of_a_whole_pass(pairs, flags):
    trainer = train(pairs, f"{TRANSLATION} {flags} --optimizer adam --lr 0.01", updates=10)
    task, model, data = trainer.task, trainer.get_model().eval(), trainer.task.dataset("train")
    batch = data.collater([data[i] for i in range(6)])
    generator = task.build_generator([model], type("Options", (), {"beam": 3, "min_len": 4, "max_len_b": 12}))
    for beams in zip(*generator.generate([model], batch), strict=True):
        target, shifted = (collate_tokens([h["tokens"] for h in beams], 1, 2, False, move) for move in (False, True))
        with torch.no_grad():
            logits, _ = model(**batch["net_input"] | {"prev_output_tokens": shifted})
        scores = logits.log_softmax(-1).gather(2, target[:, :, None])[:, :, 0]
        assert_same(torch.cat([h["positional_scores"] for h in beams]), scores[target.ne(1)], 1e-4)


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    keys = ["raw=synthetic", "scale=smoke", "data.train_lines=99", f"out={tmp_path_factory.mktemp('tagged')}"]
    return planned("conll2003", *keys)[0].data.folder


@pytest.mark.parametrize("flags", [*ARRANGEMENTS, *(f"--norm {name}" for name in NORMS)])
def test_each_kind_of_model_trains_and_is_diagnosed_without_being_changed(pairs, text, tagged, tmp_path, flags):
    for data, kind in ((pairs, TRANSLATION), (text, LM), (tagged, LABELLING)):
        kind += f" {flags} --dropout 0.1 --lr 0.01"
        watched = train(data, f"{kind} --diagnostics --diagnostics-interval 2 --save-dir {tmp_path}", updates=2)
        assert_same(state(watched), state(train(data, f"{kind} --checkpoint-activations", updates=2)))
        assert all(parameter.grad.isfinite().all() for parameter in watched.get_model().parameters())
        gradients = [
            r for r in log_file.read(tmp_path / log_file.NAME) if r.measure == "input_gradient" and r.value > 0
        ]
        assert {record.layer for record in gradients} == set(sited_norms(watched.get_model()))


@pytest.mark.parametrize("flags", [*ARRANGEMENTS, *(f"--norm {name} --decoder-norm {name}" for name in NORMS)])
def test_half_precision_follows_fp32(pairs, flags):
    def step(precision):
        trainer = train(pairs, f"{TRANSLATION} {flags} --criterion fused_cross_entropy {precision}", updates=1)
        assert trainer.get_num_updates() == 1
        return torch.cat([parameter.grad.flatten().float() for parameter in trainer.get_model().parameters()])

    exact = step("")
    for precision in ("--autocast bf16", "--fp16 --fp16-no-flatten-grads --fp16-init-scale 1"):
        assert F.cosine_similarity(step(precision), exact, dim=0) > 0.98


def test_the_fast_dropout_never_overwrites_what_a_norm_keeps_for_backward(text, restored_names, monkeypatch):
    monkeypatch.setattr(backends, "MAX_TOY_TRAINING_ELEMENTS", 0)
    NORMS.register("squash")(type("Squash", (NORMS["none"],), {"forward": lambda self, x, mask: x.tanh()}))
    NORMS.register("copied")(type("Copied", (NORMS["none"],), {"forward": lambda self, x, mask: x.tanh().clone()}))
    models = (
        train(text, f"{LM} --placement sandwich --dropout 0.3 --norm {name}").model for name in ("squash", "copied")
    )
    assert_same(*(list(model.parameters()) for model in models))


def test_the_example_is_run_and_reported_beside_a_built_in_placement(text, tmp_path, restored_names):
    keys = [
        "scale=smoke",
        "norms=dyt",
        "model.placement=sandwich,lns",
        "model.qk_norm=true",
        f"common.user_dir={EXAMPLE}",
    ]
    assert powernorm("run", "lm", f"raw={text}", f"out={tmp_path}", *keys) == 0
    assert [(row["placement"], row["status"]) for row in rows(tmp_path)] == [("sandwich", "ok"), ("lns", "ok")]
    page = (tmp_path / "report.html").read_text()
    assert page.count("<h3>Training-inference discrepancy") == 2 and "Sweep over model.placement" in page
