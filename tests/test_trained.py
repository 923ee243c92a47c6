"""Finished runs on raw text, and checkpoints of Shen et al.'s code."""

import io
import json
import math
import re
import shutil
import sys
from argparse import Namespace

import pytest
import torch
from drivers import TRANSLATION, fairseq, powernorm, rows, save, train

import powernorm_fairseq
from powernorm_fairseq.data_prep import CORPORA, synthetic
from powernorm_fairseq.data_prep.new_text import Codec
from powernorm_fairseq.data_prep.prepared import Prepared
from powernorm_fairseq.errors import UserError
from powernorm_fairseq.results.evidence import kept_sentences


def finished(factory, corpus, *keys):
    """A run's folder, after its `out` has been moved."""
    out = factory.mktemp(corpus) / "out"
    assert powernorm("run", corpus, "scale=smoke", "norms=pn", "report=false", f"out={out}", *keys) == 0
    moved = out.rename(out.with_name("moved here"))
    return moved / rows(moved)[0]["run"]


@pytest.fixture(scope="module")
def translator(small_corpus, tmp_path_factory):
    keys = [f"raw={small_corpus}", "source=src", "target=tgt", "data.subwords=120", "generation.beam=2"]
    return finished(tmp_path_factory, "translation", *keys, "generation.max_len_a=0", "generation.max_len_b=9")


def translated(run, text, monkeypatch, capfd, *flags):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    capfd.readouterr()
    return powernorm("translate", run, *flags), *capfd.readouterr()


def test_translate_gives_the_runs_own_translations_a_line_for_a_line(translator, small_corpus, monkeypatch, capfd):
    sources = (small_corpus / "test.src").read_text().splitlines()
    expected = kept_sentences(translator, "test.hypotheses.txt")
    text = "\ufeff" + "\r\n".join([sources[0], "", " \t", *sources[1:]])
    status, out, _ = translated(translator, text.encode(), monkeypatch, capfd)
    assert (status, out.split("\n")) == (0, [expected[0], "", "", *expected[1:], ""]) and any(expected)
    assert translated(translator, b"", monkeypatch, capfd, small_corpus / "test.src")[1].splitlines() == expected
    model = powernorm_fairseq.load(translator)
    assert model.translate(iter(sources)) == expected and model.translate([]) == []
    model.settings |= {"generation.min_len": 210}
    assert len(model.translate(["a " * 120])[0]) >= 210  # far more than the run's own limit
    del model.settings["generation.min_len"]
    endless = model.stream(iter(lambda: sources[0], None), window=2)
    assert next(endless) == next(endless) == expected[:1] * 2


def test_bad_input_and_wrong_folders_are_named(translator, text, tmp_path, monkeypatch, capfd):
    for content, message in {
        b"a\n\n" + b"a " * 2000: "Line 3 has 2,000 tokens",
        b"a\n\xe4": "line 2 has the byte",
    }.items():
        status, out, error = translated(translator, content, monkeypatch, capfd)
        assert (status, out) == (1, "") and message in error
    with pytest.raises(UserError, match=f"such as .*{translator.name}"):
        powernorm_fairseq.load(translator.parent)
    alone = shutil.copytree(translator, tmp_path / "alone")
    with pytest.raises(UserError, match="no longer beside"):
        powernorm_fairseq.load(alone)
    with pytest.raises(UserError, match="is not the data"):
        powernorm_fairseq.load(alone, data=text)
    model = powernorm_fairseq.load(alone, data=next(translator.parent.glob("data/translation-*")))
    with pytest.raises(TypeError, match="list of texts"):
        model.translate("one text")
    with pytest.raises(AttributeError, match="can translate"):
        model.score([])


@pytest.mark.parametrize(
    ("corpus", "raw", "tokens", "restored"),
    [
        (
            "iwslt14",
            "Geht’s gut, Tom & Co?",
            "geht &apos; s gut , tom &amp; co ?",
            'It\'s "well-known". I think I know. Do you?',
        ),
        ("wmt14", "It's well-known.", "It &apos;s well @-@ known .", "Ein E-Auto (neu)."),
    ],
)
def test_a_corpus_own_tokenization_is_applied_and_undone(corpus, raw, tokens, restored, tmp_path):
    corpus = CORPORA[corpus]
    codec = Codec(corpus, Prepared(tmp_path, "", corpus.languages, (), None, ""))
    assert codec.tokens(raw) == tokens.split()
    assert codec.restored(corpus.moses.tokenize_new(corpus.languages[1], restored).split()) == restored


@pytest.mark.parametrize("keys", [[], ["model.adaptive_softmax_cutoff='40,80'", "model.reestimate=2"]])
def test_a_language_model_scores_as_its_run_did(small_corpus, tmp_path_factory, keys):
    keys = [
        f"raw={small_corpus}",
        "data.subwords=120",
        "task.sample_break_mode=eos",
        "task.tokens_per_sample=99",
        *keys,
    ]
    run = finished(tmp_path_factory, "lm", *keys)
    model, lines = powernorm_fairseq.load(run), (small_corpus / "test.txt").read_text().splitlines()
    total, tokens, unknown = map(sum, zip(*model.score(lines), strict=True))
    assert math.exp(-total / tokens) == pytest.approx(float(rows(run.parent)[0]["test"]), abs=0.01) and not unknown
    empty, long, foreign = model.score(["", " ".join(lines), "猫"])
    assert (empty.tokens, long.tokens, foreign.unknown) == (1, tokens - len(lines) + 1, 1) and long.perplexity < 120


def test_labellers_label_as_their_runs_did(tmp_path_factory):
    for corpus in ("imdb", "conll2003"):
        run = finished(tmp_path_factory, corpus, "raw=synthetic")
        model, printed = (
            powernorm_fairseq.load(run),
            dict(re.findall(r"^H-(\d+)\t\S+\t(.*)", (run / "test.log").read_text(), re.M)),
        )
        raw = tmp_path_factory.mktemp("raw")
        if corpus == "imdb":
            synthetic.write_classification(raw)
            found = model.label(json.loads(line)["text"] for line in (raw / "test.jsonl").read_text().splitlines())
            assert len(model.label(["", "word " * 5000])) == 2
        else:
            synthetic.write_tagging(raw)
            sentences = (raw / "test.txt").read_text().strip().split("\n\n")
            tagged = model.label([line.split()[0] for line in each.splitlines()] for each in sentences)
            found = [" ".join(tag for _, tag in words) for words in tagged]
            assert [[word for word, _ in each] for each in model.label(["", "Hi, Ann."])] == [
                [],
                ["Hi", ",", "Ann", "."],
            ]
        assert found == [printed[str(number)] for number in range(len(printed))]


def log_probabilities(data, checkpoint):
    output = fairseq("generate", data, f"--path {checkpoint} --score-reference --num-workers 0")
    found = dict(re.findall(r"^P-(\d+)\t(.*)", output, re.MULTILINE))
    return [math.log(2) * sum(map(float, found[str(number)].split())) for number in range(len(found))]


def test_the_released_checkpoint_gives_its_known_answers(reference_data, tmp_path):
    released, output = reference_data("released"), tmp_path / "imported.pt"
    assert powernorm("import", released / "checkpoint.pt", "--data", released / "data-bin", "--output", output) == 0
    expected = [*map(float, (released / "test.logprob").read_text().split())]
    assert log_probabilities(released / "data-bin", output) == pytest.approx(expected, abs=1e-3)


def as_theirs(trainer, path, **changes):
    """Our model, stored as their code would."""
    names = {"running_power": "running_phi", "nu": "ema_gz", "updates": "iters"}
    weights = {}
    for key, value in trainer.get_model().state_dict().items():
        module, _, name = key.rpartition(".")
        if value.numel():
            value = value.long()[None] if name == "updates" else value.view(1, -1, 1, 1) if name in names else value
            weights[f"{module}.{names.get(name, name)}".replace("output_projection.weight", "embed_out")] = value
    fields = {"task": "translation", "source_lang": "src", "target_lang": "tgt", "dropout": 0.0}
    for side, kinds in {"encoder": ("layer", "power"), "decoder": ("layer", "layer")}.items():
        own = {"norm_self": kinds[0], "norm_ff": kinds[1], "normalize_before": True, "layers": 2, "embed_dim": 16}
        fields |= {f"{side}_{key}": value for key, value in (own | {"ffn_embed_dim": 24, "attention_heads": 2}).items()}
    history = [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 4}]
    state = {"args": Namespace(**fields | changes), "model": weights, "optimizer_history": history}
    torch.save(state, path)
    return path


def test_a_checkpoint_from_before_pytorch_1_6_is_refused_with_a_conversion_that_works(pairs, tmp_path, capsys):
    old, new = tmp_path / "old.pt", tmp_path / "new.pt"
    as_theirs(train(pairs, f"{TRANSLATION} --norm ln"), old, encoder_norm_ff="layer")
    torch.save(torch.load(old), old, _use_new_zipfile_serialization=False)
    options = ["--data", pairs, "--output", tmp_path / "imported.pt"]
    assert powernorm("import", old, *options) == 1
    exec(capsys.readouterr().err.rpartition("in Python: ")[2], {"torch": torch, "OLD": old, "NEW": new})
    assert powernorm("import", new, *options) == 0


def test_import_keeps_the_function_and_says_how_to_fine_tune(pairs, text, tmp_path, capsys):
    trainer = train(pairs, f"{TRANSLATION} --encoder-norm ln --encoder-ffn-norm pn --encoder-final-norm pn")
    theirs, ours, output = (
        as_theirs(trainer, tmp_path / "theirs.pt"),
        save(trainer, tmp_path / "ours.pt"),
        tmp_path / "new.pt",
    )
    for source, data, message in [
        (ours, pairs, "need no import"),
        (theirs, text, "has no dict.src.txt"),
        (as_theirs(trainer, tmp_path / "odd.pt", encoder_spec_norm=True), pairs, "--encoder-spec-norm"),
        (as_theirs(trainer, tmp_path / "deep.pt", encoder_layers=3), pairs, "its own settings"),
    ]:
        assert powernorm("import", source, "--data", data, "--output", output) == 1
        assert message in capsys.readouterr().err and not output.exists()
    assert powernorm("import", theirs, "--data", pairs, "--output", output) == 0
    flags = capsys.readouterr().out.splitlines()[-1]
    assert log_probabilities(pairs, output) == log_probabilities(pairs, ours)
    tuning = f"--finetune-from-model {output} --max-update 1 --save-dir {tmp_path} --no-save"
    fairseq("train", pairs, f"{flags} {tuning} --optimizer adam --max-tokens 300 --num-workers 0")
    with pytest.raises(Exception, match="has ln at .* to fine-tune them, give the norm flags"):
        fairseq("train", pairs, f"{TRANSLATION} {tuning}")
