"""The worked example in docs/my_norms."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from drivers import TRANSLATION, rows, train
from torch.testing import assert_close

from powernorm_fairseq.data_prep.prepared import Prepared
from powernorm_fairseq.experiments.planning.identity import identity
from powernorm_fairseq.norms import NORMS, build_norm

EXAMPLE = Path(__file__).parents[1] / "docs" / "my_norms"


@pytest.fixture
def registered():
    spec = importlib.util.spec_from_file_location("my_norms", EXAMPLE / "__init__.py")
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
    yield
    del NORMS["renorm"]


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


def test_an_edited_norm_makes_a_new_run(text, tmp_path):
    data, settings, seen = Prepared.load(text), {"common.user_dir": str(tmp_path)}, set()
    settings |= {"task._name": "language_modeling", "model._name": "transformer_lm_pn", "optimizer._name": "adam"}
    settings |= {"criterion._name": "cross_entropy", "lr_scheduler._name": "fixed"}
    for code in ("a = 1", "a = 2", "a = 1"):
        (tmp_path / "__init__.py").write_text(code)
        seen.add(identity(settings, data))
    assert len(seen) == 2


def test_it_is_compared_with_the_others(small_corpus, tmp_path):
    keys = [f"raw={small_corpus}", f"out={tmp_path}", "scale=smoke", "data.subwords=120", "norms=[bn,renorm]"]
    keys += [f"common.user_dir={EXAMPLE}", 'model.norm_options={"r_max": 2}']
    subprocess.run([sys.executable, "-m", "powernorm_fairseq", "run", "lm", *keys], check=True)
    bn, renorm = rows(tmp_path)
    assert bn["status"] == renorm["status"] == "ok" and bn["test"] != renorm["test"]
