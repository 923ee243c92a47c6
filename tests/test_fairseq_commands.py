"""The plugin through each of fairseq's commands, with its stock tasks and criterions."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from drivers import (
    LM,
    TRANSLATION,
    assert_same,
    build,
    command_line,
    configuration,
    fairseq,
    free_port,
    powernorm,
    run,
    saved_weights,
    train,
)
from fairseq import checkpoint_utils, hub_utils

from powernorm_fairseq import cli
from powernorm_fairseq.data_prep import CORPORA
from powernorm_fairseq.data_prep.prepared import Prepared
from powernorm_fairseq.experiments.planning.recipe import CONFIGS, PACKAGE


@pytest.fixture(scope="module")
def translator(pairs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("translator")
    flags = f"{TRANSLATION} --placement post --decoder-norm bn --save-dir {folder}"
    flags += """ --eval-bleu --eval-bleu-args '{"beam": 1, "max_len_b": 5}'"""  # which stores NumPy arrays
    for stop in (2, 3):
        fairseq("train", pairs, f"{flags} --max-epoch {stop}")
    return folder


def test_generate_scores_every_sentence(pairs, translator):
    output = fairseq("generate", pairs, f"--path {translator}/checkpoint_last.pt --max-len-b 9 --print-alignment")
    for kind in "HA":
        assert sorted(map(int, re.findall(rf"^{kind}-(\d+)", output, re.MULTILINE))) == list(range(27))


def test_an_ensemble_of_one_model_twice_is_that_model(pairs, translator):
    def translations(path):
        return re.findall(
            r"^H-\d+\t\S+\t(.*)", fairseq("generate", pairs, f"--path {path} --max-len-b 9"), re.MULTILINE
        )

    path = translator / "checkpoint_last.pt"
    assert translations(f"{path}:{path}") == translations(path) != []


def test_validate_scores_every_sentence(pairs, translator):
    output = fairseq("validate", pairs, f"--path {translator}/checkpoint_last.pt --task translation --max-tokens 4000")
    assert re.search(r"bsz 21\b", output)


def test_interactive(pairs, translator, tmp_path):
    (tmp_path / "input").write_text("▁the ▁c at\n▁the ▁o w l ▁pl\n▁the\n")
    flags = (
        f"--path {translator}/checkpoint_last.pt --input {tmp_path}/input --buffer-size 3 --batch-size 3 --max-len-b 9"
    )
    assert len(re.findall(r"^H-", fairseq("interactive", pairs, flags), re.MULTILINE)) == 3


def test_eval_lm_takes_the_context_that_the_model_was_trained_with(text, tmp_path):
    fairseq("train", text, f"{LM} --max-update 3 --save-dir {tmp_path}")
    default, told = (
        re.search(r"Evaluated (\S+) tokens.*Perplexity: (\S+)", output, re.DOTALL).groups()
        for flags in ("", "--tokens-per-sample 20")
        for output in [fairseq("eval-lm", text, f"--path {tmp_path}/checkpoint_last.pt {flags}")]
    )
    assert default == told and int(told[0]) > 27


@pytest.fixture(scope="module")
def language_model(text, tmp_path_factory):
    """Its samples end with their lines, which takes NumPy names that have been removed."""
    folder = tmp_path_factory.mktemp("language_model")
    fairseq("train", text, f"{LM} --tokens-per-sample 64 --sample-break-mode eos --max-update 3 --save-dir {folder}")
    return folder / "checkpoint_last.pt"


def test_a_context_window_fits_into_the_models_length(text, language_model):
    flags = f"--path {language_model} --context-window 16"
    default, told = (
        re.search(r"Evaluated (\S+) tokens.*Perplexity: (\S+)", output, re.DOTALL).groups()
        for output in (fairseq("eval-lm", text, each) for each in (flags, f"{flags} --tokens-per-sample 64"))
    )
    assert default == told and int(told[0]) == sum(Prepared.load(text).lengths("test"))


def test_a_language_model_can_be_prompted(text, language_model, tmp_path):
    (tmp_path / "input").write_text("▁lo\n")
    flags = f"--task language_modeling --path {language_model} --input {tmp_path}/input --max-len-b 9"
    assert re.search(r"^H-0\t\S+\t▁lo", fairseq("interactive", text, flags), re.MULTILINE)


def test_length_buckets_find_their_numpy_names(pairs):
    assert train(pairs, f"{TRANSLATION} --num-batch-buckets 2", updates=1).get_num_updates() == 1


@pytest.mark.parametrize("kind", ["hard", True])
def test_the_hub_interface_gives_alignments(pairs, translator, kind):
    loaded = hub_utils.from_pretrained(str(translator), "checkpoint_last.pt", str(pairs))
    hub = hub_utils.GeneratorHubInterface(loaded["args"], loaded["task"], loaded["models"]).eval()
    best, *_ = hub.generate(hub.encode("▁the ▁c at"), beam=2, min_len=3, max_len_b=5, print_alignment=kind)
    assert len(best["alignment"]) == len(best["tokens"]) - 1 > 0


def test_hydra_gives_a_preset_its_own_sizes(pairs, tmp_path):
    (tmp_path / "own.yaml").write_text(
        f"""# @package _global_
common: {{user_dir: {PACKAGE}}}
task: {{_name: translation, data: {pairs}}}
model: {{_name: transformer_pn_iwslt_de_en, encoder_embed_dim: 16, encoder_layers: 1, decoder_layers: 1}}
criterion: {{_name: cross_entropy}}
optimizer: {{_name: adam}}
lr_scheduler: {{_name: fixed}}
dataset: {{max_tokens: 100, num_workers: 0, disable_validation: true}}
optimization: {{max_update: 1}}
checkpoint: {{save_dir: {tmp_path}}}
"""
    )
    command = [sys.executable, "-c", "from fairseq_cli.hydra_train import cli_main; cli_main()"]
    subprocess.run([*command, "--config-dir", tmp_path, "--config-name", "own"], cwd=tmp_path, check=True)
    weights = saved_weights(tmp_path)
    assert len(weights["decoder.layers.0.fc1.weight"]) == 1024 and "encoder.layer_norm.is_pn_groups4" in weights


def test_a_presets_flag_is_not_turned_round(text):
    flags = "--task language_modeling --arch transformer_lm_pn_ptb --share-decoder-input-output-embed"
    assert configuration(text, flags).model.share_decoder_input_output_embed


def test_torchrun_with_a_world_size_of_one_is_refused(text, tmp_path):
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    flags = command_line("train", text, f"{LM} --max-update 2 --save-dir {tmp_path}")[1:]
    done = subprocess.run([sys.executable, *launch, "-m", "fairseq_cli.train", *flags], capture_output=True, text=True)
    assert done.returncode and not list(tmp_path.glob("*.pt"))
    assert "Pass --distributed-world-size 2" in done.stderr


@pytest.mark.parametrize(
    "code",
    [
        "import powernorm_fairseq.norms; assert 'fairseq' not in sys.modules; import fairseq",
        "import powernorm_fairseq.diagnostics.recorder, powernorm_fairseq.plugin, fairseq",
        "import fairseq, powernorm_fairseq",
    ],
)
def test_the_plugin_is_registered_whichever_is_imported_first(code):
    check = "assert 'transformer_pn' in fairseq.models.ARCH_MODEL_REGISTRY"
    subprocess.run([sys.executable, "-c", f"import sys; {code}; {check}"], check=True)


def test_help_and_the_user_dir_need_neither_torch_nor_the_clone(tmp_path):
    code = "import sys; from powernorm_fairseq import cli; cli.main(['user-dir']); assert 'torch' not in sys.modules"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == str(PACKAGE)
    assert cli.CORPORA.split(", ") == list(CORPORA)


@pytest.mark.parametrize(("recipe", "norm"), [("iwslt14", "bn_scaled"), ("ptb", "pn")])
def test_hydra_train_takes_the_recipes_as_they_are(pairs, text, tmp_path, recipe, norm):
    keys = [
        f"task.data={pairs if recipe == 'iwslt14' else text}",
        "scale=smoke",
        f"norm={norm}",
        "+model.norm_eps=0.01",
    ]
    keys += [f"common.user_dir={PACKAGE}", f"checkpoint.save_dir={tmp_path}", f"hydra.run.dir={tmp_path}"]
    run(
        [
            "fairseq-hydra-train",
            "--config-dir",
            str(CONFIGS),
            "--config-name",
            recipe,
            *keys,
            "optimization.max_update=9",
        ]
    )
    (model,), _ = checkpoint_utils.load_model_ensemble([str(tmp_path / "checkpoint_last.pt")])
    layer = (model.encoder if recipe == "iwslt14" else model.decoder).layer_norm
    assert (layer.width, layer.groups, layer.eps, layer.updates) == (64, 4, 0.01, 9)
    assert getattr(layer, "warmup", None) == (8 if norm == "pn" else None)


def test_the_user_dir_alone_is_enough(pairs, tmp_path):
    """In a new interpreter, from a copy of the folder that is not installed."""
    subprocess.run(["cp", "-rL", PACKAGE, tmp_path], check=True)
    flags = f"{pairs} --user-dir powernorm_fairseq {TRANSLATION} --max-update 2 --cpu".split()
    subprocess.run(
        [sys.executable, "-I", "-m", "fairseq_cli.train", *flags], cwd=tmp_path, check=True, capture_output=True
    )
    assert saved_weights(tmp_path / "checkpoints")["encoder.layer_norm.updates"] == 2


def test_loading_still_refuses_code(tmp_path):
    torch.save({"model": Path.home}, tmp_path / "model.pt")
    with pytest.raises(pickle.UnpicklingError):
        checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "model.pt"))


def test_average(translator, tmp_path, capsys):
    assert powernorm("average", translator, "-o", tmp_path / "all.pt") == 0
    assert "of the 5 that --last asks for" in capsys.readouterr().out
    assert powernorm("average", translator, "--last", 2, "-o", tmp_path / "average.pt") == 0
    older, newer = (saved_weights(translator, f"checkpoint{epoch}.pt") for epoch in (2, 3))
    expected = {key: value if key.endswith(".updates") else (value + older[key]) / 2 for key, value in newer.items()}
    assert_same(saved_weights(tmp_path, "average.pt"), expected, 1e-7)
    assert newer["encoder.layers.0.final_layer_norm.updates"] > older["encoder.layers.0.final_layer_norm.updates"]


def test_average_can_measure_the_state_anew(translator, tmp_path):
    assert powernorm("average", translator, "--reestimate", 1000, "-o", tmp_path / "average.pt") == 0
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([str(tmp_path / "average.pt")])
    task.load_dataset("train")
    dataset, seen = task.dataset("train"), []
    norm = model.encoder.layers[0].self_attn_layer_norm
    norm.register_forward_hook(lambda _, inputs, y: seen.append(((y - norm.bias) / norm.weight)[~inputs[1]]))
    model.eval()(**dataset.collater([dataset[i] for i in range(len(dataset))])["net_input"])
    assert_same(seen[0].square().mean(0), torch.ones(16), 1e-3)


def test_average_refuses_what_it_cannot_average(pairs, translator, tmp_path, capsys):
    last = translator / "checkpoint_last.pt"
    other = torch.load(last) | {"model": build(pairs, f"{TRANSLATION} --placement post --norm ln")[2].state_dict()}
    torch.save(other, tmp_path / "other.pt")
    (tmp_path / "cut.pt").write_bytes(last.read_bytes()[:5000])
    for name, message in {"other.pt": "disagree on .*is_pn", "cut.pt": "not a whole checkpoint"}.items():
        assert powernorm("average", last, tmp_path / name, "-o", tmp_path / "average.pt") == 1
        assert re.search(message, capsys.readouterr().err)
    assert powernorm("average", last, "-o", last) == 1
    assert not (tmp_path / "average.pt").exists()
