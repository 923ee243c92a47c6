import pytest
import torch
from drivers import LM, TRANSLATION, assert_same, build, make_trainer, save, state, train
from fairseq import checkpoint_utils
from torch.testing import assert_close

from powernorm_fairseq import hardware
from powernorm_fairseq.kernels import backends
from powernorm_fairseq.models import dropout
from powernorm_fairseq.norms import NORMS

STOCK_TRANSLATION = TRANSLATION.replace("transformer_pn", "transformer")
STOCK_LM = LM.replace("transformer_lm_pn", "transformer_lm")
PRE = "--encoder-normalize-before --decoder-normalize-before"
EXTRAS = "--layernorm-embedding --activation-fn gelu --no-scale-embedding --decoder-learned-pos"


def twins(data, ours, theirs):
    """Our model and fairseq's, with the same weights, and a batch."""
    trainer, batches = make_trainer(data, f"{ours} --norm ln")
    model, stock = trainer.get_model(), build(data, theirs)[2]
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    stock.load_state_dict(model.state_dict())
    model.load_state_dict(stock.state_dict())
    return trainer.task, model, stock, batches[0]


def assert_same_logits_and_gradients(model, stock, batch):
    real = batch["target"].ne(1)
    results = []
    for each in (model, stock):
        logits = each(**batch["net_input"])[0][real]
        logits.log_softmax(-1).square().mean().backward()
        results.append((logits, {name: each.get_parameter(name).grad for name, _ in model.named_parameters()}))
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (PRE, PRE),
        ("--placement post --share-all-embeddings", "--share-all-embeddings"),
        (f"{EXTRAS} --left-pad-target", f"{EXTRAS} --left-pad-target {PRE}"),
        ("--encoder-embed-dim 12", f"--encoder-embed-dim 12 {PRE}"),
    ],
)
def test_translation_with_ln_is_fairseqs(pairs, ours, theirs):
    assert_same_logits_and_gradients(*twins(pairs, f"{TRANSLATION} {ours}", f"{STOCK_TRANSLATION} {theirs}")[1:])


@pytest.mark.parametrize("placement", ["pre", "post"])
@pytest.mark.parametrize("flags", ["", f"{EXTRAS} --share-decoder-input-output-embed --sample-break-mode complete"])
def test_language_model_with_ln_is_fairseqs(text, flags, placement):
    flags += " --tokens-per-sample 60" + " --decoder-normalize-before" * (placement == "pre")
    assert_same_logits_and_gradients(*twins(text, f"{LM} {flags} --placement {placement}", f"{STOCK_LM} {flags}")[1:])


def test_onednn_products_give_the_same(pairs, monkeypatch):
    flags = f"{TRANSLATION} --criterion fused_cross_entropy"
    monkeypatch.setattr(hardware, "prefers_onednn", lambda: False)
    expected = train(pairs, flags).get_model().state_dict()
    monkeypatch.setattr(hardware, "prefers_onednn", torch.backends.mkldnn.is_available)
    assert_same(train(pairs, flags).get_model().state_dict(), expected, 1e-5)


def hypotheses(task, model, batch, **options):
    generator = task.build_generator([model], type("Options", (), {"max_len_b": 25, **options}))
    torch.manual_seed(0)
    return [[(h["tokens"].tolist(), h["score"].item()) for h in beams] for beams in generator.generate([model], batch)]


def assert_same_hypotheses(ours, theirs):
    assert [[h[0] for h in beams] for beams in ours] == [[h[0] for h in beams] for beams in theirs]
    assert_close(
        [[h[1] for h in beams] for beams in ours], [[h[1] for h in beams] for beams in theirs], rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 4}, {"beam": 4, "diverse_beam_groups": 2}], ids=str)
def test_search_finds_what_fairseqs_model_finds(pairs, options):
    trainer = train(pairs, f"{TRANSLATION} --norm ln --optimizer adam --lr 0.01", updates=30)
    _, stock_task, stock = build(pairs, f"{STOCK_TRANSLATION} {PRE}")
    stock.load_state_dict(trainer.get_model().state_dict())
    dataset = trainer.task.dataset("train")
    batch = dataset.collater([dataset[i] for i in range(20)])
    ours = hypotheses(trainer.task, trainer.get_model(), batch, **options)
    assert len({len(beams[0][0]) for beams in ours}) > 2  # sentences finish at different steps
    assert_same_hypotheses(ours, hypotheses(stock_task, stock, batch, **options))


def test_language_model_search_finds_what_fairseqs_model_finds(text):
    task, model, stock, batch = twins(text, f"{LM} --placement post", STOCK_LM)
    assert_same_hypotheses(hypotheses(task, model, batch, beam=3), hypotheses(task, stock, batch, beam=3))


@pytest.mark.parametrize("flags", ["--encoder-norm bn --decoder-norm pn", "--placement post"])
def test_a_translation_does_not_depend_on_its_batch(pairs, flags):
    trainer = train(pairs, f"{TRANSLATION} {flags} --optimizer adam --lr 0.01", updates=20)
    dataset, search = trainer.task.dataset("train"), (trainer.task, trainer.get_model())
    batch = dataset.collater([dataset[i] for i in range(6)])
    alone = [hypotheses(*search, dataset.collater([dataset[i]]))[0] for i in batch["id"].tolist()]
    assert_same_hypotheses(hypotheses(*search, batch), alone)


@pytest.mark.parametrize("norm", ["ln", "bn", "rbn", "pn_v", "pn"])
def test_in_evaluation_no_output_depends_on_a_later_token(text, norm):
    model = train(text, f"{LM} --norm {norm}").get_model().eval()
    tokens = torch.randint(4, 100, (3, 12))
    changed = torch.cat([tokens[:, :7], torch.randint(4, 100, (3, 5))], dim=1)
    assert_same(model(tokens)[0][:, :7], model(changed)[0][:, :7])
    assert not torch.equal(model(tokens)[0][:, 7:], model(changed)[0][:, 7:])


@pytest.mark.parametrize("placement", ["pre", "post"])
@pytest.mark.parametrize("norm", ["bn", "pn"])
def test_a_reloaded_model_gives_the_live_ones_output(pairs, tmp_path, norm, placement):
    trainer = train(pairs, f"{TRANSLATION} --norm {norm} --placement {placement}")
    (loaded,), _ = checkpoint_utils.load_model_ensemble([save(trainer, tmp_path / "model.pt")])
    inputs = trainer._dummy_batch["net_input"]
    with torch.no_grad():
        assert_same(loaded.eval()(**inputs)[0], trainer.get_model().eval()(**inputs)[0])


def test_every_norm_starts_from_the_same_weights(pairs):
    first, *others = (dict(build(pairs, f"{TRANSLATION} --norm {n}")[2].named_parameters()) for n in ("ln", "bn", "pn"))
    for other in others:
        assert_same(other, first)


def test_feed_forward_layers_start_at_shen_et_als_scale(pairs):
    layer = build(pairs, "--arch transformer_pn_iwslt_de_en --encoder-layers 1 --decoder-layers 1")[2].encoder.layers[0]
    for projection in (layer.fc1, layer.fc2):
        assert projection.weight.std().item() == pytest.approx(0.036, abs=0.0005) and not projection.bias.any()


def test_flags_reach_the_layers(pairs):
    flags = (
        "--encoder-ffn-norm rbn --encoder-final-norm rms --decoder-norm pn_v --norm-alpha-bwd 0.5 --norm-backward paper"
    )
    model = build(
        pairs, f"{TRANSLATION} {flags} --lr-scheduler inverse_sqrt --warmup-updates 77 --norm-loss-terms 2048"
    )[2]
    layer = model.encoder.layers[0]
    pn, rbn = layer.self_attn_layer_norm, layer.final_layer_norm
    chosen = (pn, rbn, model.encoder.layer_norm, model.decoder.layers[0].encoder_attn_layer_norm)
    assert [NORMS.name_of(norm) for norm in chosen] == ["pn", "rbn", "rms", "pn_v"]
    assert (pn.warmup, pn.groups, pn.alpha_bwd, pn.backward_rule) == (77, 2, 0.5, "paper")
    assert (rbn.groups, rbn.mean_weight, rbn.spread_weight) == (0, 0.05, 0.005)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--encoder-norm pm", "Unknown norm 'pm'"),
        ("--norm-groups 5", "divisor of 16, not 5"),
        ("--norm-alpha-fwd 1", r"in \[0, 1\)"),
        ("--placement middle", "Unknown placement 'middle'"),
        ("--placement post --encoder-normalize-before", "contradicts"),
        ("--decoder-norm bn --norm-eval-batch-stats", "read the future"),
        ("--norm-sync --encoder-layerdrop 0.1", "layer drop"),
        ("--ddp-backend fully_sharded", "fully_sharded is not supported"),
        ("--use-bmuf", "--use-bmuf is not supported"),
    ],
)
def test_refused_at_start_up(pairs, flags, message):
    with pytest.raises(ValueError, match=message):
        build(pairs, f"{TRANSLATION} {flags}")


@pytest.mark.parametrize(
    ("stored", "loading", "message"),
    [
        ("--norm bn", "--norm rbn", "has bn with groups=0 at encoder.layers.0.self_attn_layer_norm, where .* rbn"),
        ("--norm ln", "--norm pn", "has ln at"),
        ("--norm pn", "--norm rms", "this model has rms"),
        ("--norm pn", "--norm-groups 1", "pn with groups=2 .* pn with groups=1"),
    ],
)
def test_a_checkpoint_of_another_norm_is_refused(pairs, stored, loading, message):
    with pytest.raises(ValueError, match=message):
        build(pairs, f"{TRANSLATION} {loading}")[2].load_state_dict(
            build(pairs, f"{TRANSLATION} {stored}")[2].state_dict()
        )


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_fast_dropout(rate):
    module, count = dropout.Dropout(rate), 2**20
    x, residual = (torch.ones(count // 512, 512, requires_grad=True) for _ in range(2))
    torch.manual_seed(0)
    y, later = module(x, residual), module(x)
    assert "Seeded" in y.grad_fn.name()
    y.sum().backward()
    assert_close(x.grad, y.detach() - 1)
    assert_close(y.unique(), torch.tensor([1, 1 + 1 / (1 - rate)]))
    assert residual.grad.eq(1).all()
    dropped, noise = y.eq(1), 5 * (rate / count) ** 0.5
    assert abs(dropped.float().mean() - rate) < noise
    for other in (
        later.eq(0),
        dropped.roll(1, 0),
        dropped.roll(1, 1),
    ):  # independent of the next call and of neighbours
        assert abs((dropped & other).float().mean() - rate**2) < noise
    torch.manual_seed(0)
    assert_same(module(x, residual), y)


@pytest.mark.parametrize(("shape", "fast"), [((56, 30, 128), True), ((2, 128, 192), True), ((16, 32, 64), False)])
def test_fast_dropout_serves_the_cpu_recipes_batches_but_not_smoke_runs(shape, fast):
    y = dropout.Dropout(0.1)(torch.ones(shape, requires_grad=True))
    assert ("Seeded" in y.grad_fn.name()) == fast


@pytest.mark.parametrize("flags", ["", "--placement post", "--checkpoint-activations", "--activation-fn gelu"])
def test_dropout_in_place_changes_no_gradient(pairs, monkeypatch, flags):
    monkeypatch.setattr(backends, "MAX_TOY_TRAINING_ELEMENTS", 0)
    flags = f"{TRANSLATION} {flags} --dropout 0.3 --attention-dropout 0.1 --activation-dropout 0.1"
    in_place = state(train(pairs, flags))
    forward = dropout.Dropout.forward
    monkeypatch.setattr(dropout.Dropout, "forward", lambda self, x, residual=None, **_: forward(self, x, residual))
    assert_same(in_place, state(train(pairs, flags)))
