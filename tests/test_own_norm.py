"""The worked example in docs/my_norms."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
import torch
from drivers import LM, TRANSLATION, build, make_trainer, rows, save, train
from fairseq import checkpoint_utils, metrics
from torch.testing import assert_close

from powernorm_fairseq.norms import NORMS, BatchNorm, LayerNorm, Option, PowerNorm, build_norm, register_norm

EXAMPLE = Path(__file__).parents[1] / "docs" / "my_norms"


@pytest.fixture
def registered(restored_names):
    spec = importlib.util.spec_from_file_location("my_norms", EXAMPLE / "__init__.py")
    spec.loader.exec_module(importlib.util.module_from_spec(spec))


def test_renorm_is_ioffes(registered):
    torch.manual_seed(0)
    layer = build_norm("renorm", 6, r_max=2.0, d_max=1.0).double()
    x = (torch.randn(30, 6, dtype=torch.float64) * torch.arange(1, 7) / 2 + torch.arange(6) / 2).requires_grad_()
    mean, std, running_std = x.mean(0), (x.var(0, correction=0) + 1e-5).sqrt(), (1 + 1e-5) ** 0.5
    r, d = (std / running_std).clamp(0.5, 2).detach(), (mean / running_std).clamp(-1, 1).detach()
    ours, expected, dy = layer(x), (x - mean) / std * r + d, torch.randn_like(x)
    assert_close(ours, expected)
    assert_close(torch.autograd.grad(ours, x, dy), torch.autograd.grad(expected, x, dy))


def test_a_norm_hears_of_each_update_as_fairseqs_modules_do(pairs, monkeypatch):
    class Scheduled(NORMS["ln"]):
        def set_num_updates(self, num_updates):
            self.heard = [*getattr(self, "heard", []), num_updates]

    monkeypatch.setitem(NORMS, "scheduled", Scheduled)
    model = train(pairs, f"{TRANSLATION} --encoder-norm scheduled --decoder-norm scheduled", updates=3).get_model()
    assert [layer.heard for layer in model.modules() if isinstance(layer, Scheduled)] == [[0, 1, 2]] * 12


def test_a_norm_keeps_its_own_defaults_and_inherits_the_others(text, restored_names):
    @register_norm("patient")
    class Patient(PowerNorm):
        def __init__(self, width, *, warmup=123, mean_weight=2.0, gated: bool = True, **options):
            super().__init__(width, warmup=warmup, **options)
            self.own = mean_weight, gated

    flags = f"{LM} --norm patient --lr-scheduler inverse_sqrt --warmup-updates 7 --norm-loss-terms 1"
    layer = build(text, flags)[2].decoder.layer_norm
    assert (layer.warmup, layer.groups, layer.own) == (123, 2, (2.0, True))
    layer = build(text, f"{flags} --norm-warmup 5 --norm-gated false")[2].decoder.layer_norm
    assert (layer.warmup, layer.own) == (5, (2.0, False))


def test_a_norm_may_set_its_parents_options_itself(text, restored_names):
    @register_norm("fixed")
    class Fixed(PowerNorm):
        def __init__(self, width, gain: "Annotated[float, Option('', lambda site: 1 / site.depth)]" = 1.0, **options):
            super().__init__(width, backward="paper", **{"alpha_fwd": 0.5} | options)
            self.gain = gain

    layer = build(text, f"{LM} --norm fixed")[2].decoder.layers[1].final_layer_norm
    assert (layer.backward_rule, layer.alpha_fwd, layer.gain) == ("paper", 0.5, 0.5)


def test_its_checkpoint_of_format_1_keeps_the_groups_that_it_was_given(text, restored_names, tmp_path):
    @register_norm("single")
    class Single(PowerNorm):
        def __init__(self, width, groups=1, **options):
            super().__init__(width, groups=groups, **options)

    state = torch.load(path := save(train(text, f"{LM} --norm single --norm-groups 2", 1), tmp_path / "model.pt"))
    del state["cfg"]["model"]["qk_norm"]
    state["cfg"]["model"]["norm_groups"] = None
    torch.save(state, path)
    assert checkpoint_utils.load_model_ensemble([path])[0][0].decoder.layer_norm.groups == 2


def test_a_norm_with_lns_weights_does_not_pass_for_ln(text, restored_names, tmp_path):
    register_norm("alike")(type("Alike", (LayerNorm,), {}))
    for stored, loading in (("ln", "alike"), ("alike", "ln")):
        path = save(train(text, f"{LM} --norm {stored}", updates=1), tmp_path / "model.pt")
        with pytest.raises(Exception, match="Cannot load model parameters") as refusal:
            make_trainer(text, f"{LM} --norm {loading}")[0].load_checkpoint(path)
        assert re.search(f"has (your own )?{stored} at .* has (your own )?{loading}", str(refusal.value.__context__))


def test_its_checkpoint_of_format_1_opens_though_it_has_no_signature(text, restored_names, tmp_path):
    register_norm("alike")(type("Alike", (LayerNorm,), {}))
    path = save(train(text, f"{LM} --norm alike", updates=1), tmp_path / "model.pt")
    state = torch.load(path)
    del state["cfg"]["model"]["qk_norm"]
    state["model"] = {key: value for key, value in state["model"].items() if ".is_" not in key}
    torch.save(state, path)
    (model,), _ = checkpoint_utils.load_model_ensemble([path])
    assert torch.equal(model.decoder.layer_norm.weight, state["model"]["decoder.layer_norm.weight"])
    make_trainer(text, f"{LM} --norm alike")[0].load_checkpoint(path)


def test_its_penalty_is_logged_under_its_name(text, restored_names):
    register_norm("taxed")(type("Taxed", (BatchNorm,), {"penalty": lambda self, batch: torch.ones_like(batch.mean)}))
    trainer, batches = make_trainer(text, f"{LM} --norm taxed --decoder-final-norm rbn")
    with metrics.aggregate(new_root=True) as meters:
        trainer.train_step(batches[:1])
    assert meters.get_smoothed_values()["taxed_penalty"] == 4 * 16 and meters.get_smoothed_values()["rbn_penalty"] > 0


def test_it_wins_over_a_built_in_norm_of_its_name_but_not_over_another_users(restored_names, caplog):
    mine = register_norm("rms")(type("Mine", (LayerNorm,), {}))
    assert type(build_norm("rms", 4)) is mine and "'rms' is now test_own_norm.Mine" in caplog.text
    with pytest.raises(ValueError, match="already registered"):
        register_norm("rms")(LayerNorm)


def test_it_is_compared_with_the_others(small_corpus, tmp_path):
    keys = [f"raw={small_corpus}", f"out={tmp_path}", "scale=smoke", "data.subwords=120", "norms=[bn,renorm]"]
    keys += [f"common.user_dir={EXAMPLE}", "model.norm_r_max=1.01,2"]
    subprocess.run([sys.executable, "-m", "powernorm_fairseq", "run", "lm", *keys], check=True)
    assert [row["status"] for row in rows(tmp_path)] == ["ok"] * 4
    assert len({row["test"] for row in rows(tmp_path)}) == len(list(tmp_path.glob("models/*"))) == 3
