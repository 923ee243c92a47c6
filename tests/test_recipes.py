import shlex

import pytest
import torch
from drivers import configuration, make_trainer, planned, powernorm, rows
from fairseq import models
from fairseq.data import Dictionary

from powernorm_fairseq.data_prep.prepared import Prepared
from powernorm_fairseq.experiments.planning import plan, recipe
from powernorm_fairseq.experiments.planning.request import parse_request, spelt

PUBLISHED = ["iwslt14", "wmt14", "wmt16", "ptb", "wikitext103", "wikitext2"]


@pytest.mark.parametrize("corpus", PUBLISHED)
def test_each_corpus_runs_from_download_to_table(server, tmp_path, corpus, capsys):
    keys = [
        "scale=smoke",
        "norms=pn",
        f"out={tmp_path}",
        f"downloads={tmp_path}/downloads",
        "optimization.max_update=12",
        "report=false",
    ]
    assert powernorm("run", corpus, *keys, *["data.subwords=100"] * (corpus[1] in "wm")) == 0
    (row,) = rows(tmp_path)
    assert (row["status"], row["updates"]) == ("ok", "12") and float(row["test"]) >= 0
    assert f"{corpus} (subset: " in capsys.readouterr().out.split("[1/1]")[1]
    if corpus.startswith("wmt"):
        assert "tok:none" in row["signature"] and "tok:13a" in row["second_signature"]


@pytest.mark.parametrize("scale", ["paper", "cpu", "smoke"])
@pytest.mark.parametrize("corpus", [*PUBLISHED, "imdb", "conll2003"])
def test_only_the_norm_differs_between_runs(corpus, scale):
    ln, pn = (variant.settings for variant in plan.variants(parse_request(corpus, [f"scale={scale}", "norms=[ln,pn]"])))
    assert {key for key in ln | pn if ln[key] != pn[key]} == {"model.norm"}
    assert scale == "paper" or 0 < pn["lr_scheduler.warmup_updates"] <= pn["optimization.max_update"] / 5
    papers = scale == "paper" and corpus in PUBLISHED
    assert pn.get("optimizer.no_decay_on_vectors", False) != papers
    assert pn.get("checkpoint.patience", -1) == (
        {"iwslt14": 5, "wmt14": 10, "wmt16": 10}.get(corpus, -1) if papers else -1
    )


@pytest.mark.parametrize(
    ("keys", "rate"), [("scale=paper", 5e-4), ("scale=cpu", 2.5e-3), ("scale=paper optimization.lr=0.1", 0.1)]
)
def test_post_norm_has_wang_et_als_learning_rate_at_their_scale(keys, rate):
    pre, post = plan.variants(parse_request("iwslt14", [*keys.split(), "norms=ln", "model.placement=pre,post"]))
    assert post.settings["optimization.lr"] == [rate]
    assert pre.settings["optimization.lr"] == [1.5e-3 if rate == 5e-4 else rate]


@pytest.mark.parametrize("corpus", ["translation", "imdb", "conll2003"])
def test_rbns_weights_follow_the_terms_of_a_batchs_loss(corpus, tmp_path):
    keys = ["raw=synthetic", "scale=smoke", "norms=rbn", "dataset.batch_size=4,256", f"out={tmp_path}"]
    for run in planned(corpus, *keys, "data.train_lines=2048"):
        _, batches = make_trainer(run.data.folder, shlex.join(run.train_command()[4:]))
        terms = sum(int(batch["target"].ne(1).sum()) for batch in batches) / len(batches)
        assert run["model.norm_loss_terms"] == pytest.approx(terms, abs=0.5)


def test_synchronised_processes_count_as_one_batch_for_rbn(text):
    keys = [f"raw={text}", "scale=smoke", "norms=rbn", "optimization.update_freq=2", f"{recipe.WORLD_SIZE}=2"]
    assert [run["model.norm_loss_terms"] for run in planned("lm", *keys, "model.norm_sync=false,true")] == [512, 1024]


def transformer_parameters(width, ffn, encoder_layers, decoder_layers):
    attention, feed_forward, norm = 4 * (width * width + width), 2 * width * ffn + width + ffn, 2 * width
    plain = attention + feed_forward + 2 * norm
    if not encoder_layers:
        return decoder_layers * plain + norm
    return encoder_layers * plain + decoder_layers * (plain + attention + norm) + 2 * norm


def adaptive(clusters, width=256):
    """A projection into each cluster, one out of each but the first, and a class vector for each of those."""
    return (2 * clusters - 1) * width * width + (clusters - 1) * width


SIZES = {  # vocabulary, width, and the parameters besides the embedding
    "iwslt14": (10_000, 512, transformer_parameters(512, 1024, 6, 6)),
    "wmt14": (32_768, 1024, transformer_parameters(1024, 4096, 6, 6)),
    "wmt16": (32_768, 1024, transformer_parameters(1024, 4096, 6, 6)),
    "ptb": (10_008, 256, transformer_parameters(256, 2100, 0, 3)),
    "wikitext103": (267_744, 256, transformer_parameters(256, 2100, 0, 6) + adaptive(4)),
    "wikitext2": (33_280, 256, transformer_parameters(256, 2100, 0, 6) + adaptive(3)),
}
PRESETS = {
    "iwslt14": "transformer_pn_iwslt_de_en --share-all-embeddings",
    "wmt14": "transformer_pn_wmt_en_de_big --share-all-embeddings",
    "ptb": "transformer_lm_pn_ptb --task language_modeling",
    "wikitext103": "transformer_lm_pn_wiki103 --task language_modeling",
}


def with_vocabulary(data, size, folder):
    """The same data-bin, with its dictionary filled up to `size`."""
    folder.mkdir()
    for path in data.iterdir():
        content = path.read_bytes()
        if path.name.startswith("dict"):
            content += "".join(f"w{n} 1\n" for n in range(size - len(Dictionary.load(str(path))))).encode()
        (folder / path.name).write_bytes(content)
    return folder


@pytest.mark.parametrize("corpus", PUBLISHED)
def test_each_paper_model_has_its_size_and_takes_an_update(pairs, text, tmp_path, corpus):
    words, width, others = SIZES[corpus]
    request = parse_request(corpus, ["scale=paper", "norms=pn", "common.cpu=true", "model.autocast=off"])
    data = with_vocabulary(pairs if request.corpus.kind == "translation" else text, words, tmp_path / "data")
    (run,) = plan.runs(request, plan.variants(request), Prepared.load(data))
    trainer, batches = make_trainer(data, shlex.join(run.train_command()[4:]) + " --batch-size 2")
    assert sum(p.numel() for p in trainer.model.parameters()) == words * width + others
    assert trainer.train_step(batches[:1])["loss"] > 0 and trainer.get_num_updates() == 1
    if corpus in PRESETS:
        with torch.device("meta"):
            preset = models.build_model(configuration(data, f"--arch {PRESETS[corpus]}").model, trainer.task)
        assert {k: v.shape for k, v in preset.state_dict().items()} == {
            k: v.shape for k, v in trainer.model.state_dict().items()
        }


@pytest.mark.parametrize(("gpus", "processes"), [(1, 1), (6, 4), (8, 8)])
def test_the_papers_batch_is_kept_on_any_number_of_gpus(gpus, processes):
    for corpus, batches in {"wmt14": 128, "iwslt14": 1}.items():
        (variant,) = plan.variants(
            parse_request(corpus, ["norms=pn", "launcher=slurm", f"launcher.gpus_per_node={gpus}"])
        )
        assert variant.settings[recipe.WORLD_SIZE] == min(processes, batches)
        assert variant.settings[recipe.WORLD_SIZE] * variant.settings["optimization.update_freq"][0] == batches


@pytest.mark.parametrize(
    ("corpus", "keys", "shape"),
    [("ptb", [], (120, 32)), ("wikitext103", [], (60, 80)), ("ptb", ["dataset.batch_size=150"], (150, 32))],
)
def test_language_model_batches_have_their_stated_shape(tmp_path, corpus, keys, shape):
    request = parse_request(corpus, ["raw=synthetic", "scale=paper", "norms=rbn", f"out={tmp_path}", *keys])
    (run,) = plan.runs(request, plan.variants(request), plan.prepare_data(request))
    _, batches = make_trainer(run.data.folder, shlex.join([*run.train_command()[4:], "--num-workers", "0"]))
    assert max(batch["target"].shape for batch in batches) == shape
    assert run["model.norm_loss_terms"] == shape[0] * shape[1]


@pytest.mark.parametrize(
    "value", ["docs/my_norms", "off", "true", "12", "2000,4000", '{"r_max": 2}', "a b", "", 0.5, False, None, [[1, 2]]]
)
def test_a_recorded_command_gives_each_value_back(value):
    text = spelt("a.b", value[0] if isinstance(value, list) else value)
    assert parse_request("ptb", [f"a.b={text}"]).values("a.b") == [value[0] if isinstance(value, list) else value]
    assert (text == value) == (value in ("docs/my_norms", "off", '{"r_max": 2}', "a b")), "quoted only if it must be"
