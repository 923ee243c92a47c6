"""A model's name holds all that decides it, and nothing else."""

import importlib
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from drivers import planned
from torch import nn

from powernorm_fairseq.experiments.planning import identity
from powernorm_fairseq.experiments.planning.own_code import deciding_code
from powernorm_fairseq.models.config import LanguageModelConfig
from powernorm_fairseq.norms import NORMS, PowerNorm
from powernorm_fairseq.plugin import architectures

OWN_NORM = '''"""Mine."""
from torch import nn
from powernorm_fairseq.norms import register_norm

GAIN = 2

def scaled(x):
    return GAIN * x

@register_norm("mine")
class Mine(nn.Module):
    def __init__(self, width):
        super().__init__()

    def forward(self, x, padding_mask=None):
        return scaled(x)
'''


@pytest.fixture
def models(text):
    def names(*keys):
        """LN's and PN's."""
        return [run.planned.model_name for run in planned("lm", f"raw={text}", "scale=smoke", "norms=ln,pn", *keys)]

    return names


def changed(before, after):
    return [name.partition("-")[0] for name, other in zip(before, after, strict=True) if name != other]


@pytest.mark.parametrize(
    ("key", "retrained"),
    [
        ("model.norm_backward=released", []),  # its default
        ("model.norm_groups=4", []),  # what it comes to
        ("model.norm_momentum=0.5", []),
        ("model.norm_loss_terms=7", []),
        ("model.diagnostics=false", []),
        ("dataset.max_tokens_valid=99", []),
        ("model.norm_backward=none", ["pn"]),
        ('model.norm_options={"alpha_bwd": 0.5}', ["pn"]),
        ("model.norm_eps=0.1", ["ln", "pn"]),
        ("model.decoder_final_norm=ln", ["pn"]),
        ("model.qk_norm=true", ["ln", "pn"]),
        ("model.placement=sandwich", ["ln", "pn"]),
        ("model.dropout=0", ["ln", "pn"]),
        ("optimization.clip_norm=0", ["ln", "pn"]),
    ],
)
def test_a_key_retrains_the_norms_that_it_changes(models, key, retrained):
    assert changed(models(), models(key)) == retrained


def test_a_replaced_file_to_start_from_makes_a_new_model_and_a_moved_one_does_not(models, tmp_path):
    def starting_from(name, content):
        (tmp_path / name).write_text(content)
        return models(f"checkpoint.finetune_from_model={tmp_path / name}")

    assert starting_from("a.pt", "1") == starting_from("b.pt", "1") != starting_from("a.pt", "2")


def test_another_test_set_makes_another_score_of_the_same_model(small_corpus, tmp_path):
    copy = shutil.copytree(small_corpus, tmp_path / "copy")
    (copy / "test.txt").write_text("lo it\n")
    keys = ["scale=smoke", "norms=ln", "data.subwords=120", f"out={tmp_path}"]
    (first,), (second,) = (planned("lm", f"raw={raw}", *keys) for raw in (small_corpus, copy))
    assert first.model_folder == second.model_folder and first.score != second.score


def test_a_change_to_our_maths_or_defaults_makes_new_models(models, monkeypatch):
    before = models()
    with monkeypatch.context() as patch:
        patch.setattr(PowerNorm, "revision", 99, raising=False)
        assert changed(before, models()) == ["pn"]
    with monkeypatch.context() as patch:
        patch.setitem(PowerNorm.__init__.__kwdefaults__, "alpha_bwd", 0.8)
        assert changed(before, models()) == ["pn"]
    with monkeypatch.context() as patch:
        patch.setattr(identity, "TRAINING_REVISION", 99)
        assert changed(before, models()) == ["ln", "pn"]
    with monkeypatch.context() as patch:
        usual = architectures.ARCHITECTURES["transformer_lm_pn"]
        assert usual.config is LanguageModelConfig
        patch.setitem(
            architectures.ARCHITECTURES, "transformer_lm_pn", usual._replace(defaults={"activation_fn": "gelu"})
        )
        architectures._publish_options()
        after = models()
    architectures._publish_options()
    assert changed(before, after) == ["ln", "pn"]


@pytest.mark.parametrize(
    ("edit", "mine", "others"),
    [
        (lambda code: code.replace("Mine.", "Yours.").replace("GAIN = 2", "# why\nGAIN = (2)"), False, False),
        (lambda code: code + "\ndef unused(): ...\n", False, False),
        (lambda code: code.replace("def scaled", "@torch.no_grad()\ndef scaled"), True, False),
        (lambda code: code.replace("GAIN = 2", "GAIN = 3"), True, False),
        (lambda code: code.replace("return scaled(x)", "return x"), True, False),
        (lambda code: code + "\nnn.Linear.forward = scaled\n", True, True),
    ],
)
def test_only_code_that_a_model_uses_counts(tmp_path, monkeypatch, edit, mine, others):
    path = tmp_path / "mine.py"
    used = type("Mine", (), {"__module__": "mine"})
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(__file__=str(path)))
    monkeypatch.setitem(NORMS, "mine", used)
    found = []
    for code in (OWN_NORM, edit(OWN_NORM)):
        path.write_text(code)
        found.append([deciding_code(tmp_path, classes) for classes in ([used], [PowerNorm])])
    assert [before != after for before, after in zip(*found, strict=True)] == [mine, others]


def test_a_library_beside_the_folder_counts_and_a_script_in_it_does_not(tmp_path, monkeypatch, restored_names):
    (tmp_path / "wrapper").mkdir()
    (tmp_path / "wrapper" / "__init__.py").write_text(
        OWN_NORM.replace("GAIN * x", "squash(x)") + "from beside import squash"
    )
    (tmp_path / "beside.py").write_text("def squash(x): return x.tanh()")
    monkeypatch.syspath_prepend(tmp_path)
    used = [importlib.import_module("wrapper").Mine]
    before = deciding_code(tmp_path / "wrapper", used)
    (tmp_path / "wrapper" / "plot.py").write_text("print(1)")
    assert deciding_code(tmp_path / "wrapper", used) == before
    (tmp_path / "beside.py").write_text("def squash(x): return x.sigmoid()")
    assert deciding_code(tmp_path / "wrapper", used) != before


def test_zero_is_not_taken_for_a_default_of_none(models, restored_names):
    NORMS.register("capped")(
        type("Capped", (NORMS["none"],), {"__init__": lambda self, width, cap=None: nn.Module.__init__(self)})
    )
    assert models("norms=capped") != models("norms=capped", "model.norm_cap=0")


def test_a_function_as_a_default_has_one_name_in_every_process():
    first, second = (lambda: None for _ in range(2))
    assert identity.digest(first) == identity.digest(second)


def test_ln_is_the_same_model_with_or_without_a_users_norm(models, text, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "__init__.py").write_text(OWN_NORM)
    keys = [f"raw={text}", "scale=smoke", "norms=ln,mine", f"common.user_dir={tmp_path}/own", "dry_run=true"]
    command = [sys.executable, "-m", "powernorm_fairseq", "run", "lm", *keys, f"out={tmp_path}"]
    assert f"models/{models()[0]} " in subprocess.check_output(command, text=True)
