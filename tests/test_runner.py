"""`powernorm run`, on a user's own text."""

import os
import re
import resource
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest
import sacrebleu
from drivers import assert_same, planned, powernorm, rows, run, saved_weights, start

from powernorm_fairseq.data_prep.prepared import Prepared
from powernorm_fairseq.report.tables import tables
from powernorm_fairseq.results import metrics, runs_csv

QUICK = ["scale=smoke", "norms=pn", "data.subwords=120", "optimization.max_update=12", "model.autocast=off"]
QUICK += ["report=false"]
LONGER = ["optimization.max_update=120", "checkpoint.save_interval_updates=7", "model.dropout=0.1"]


@pytest.fixture
def lm(small_corpus, tmp_path):
    return ["run", "lm", f"raw={small_corpus}", f"out={tmp_path}", *QUICK]


def model_of(out):
    return saved_weights(next(Path(out).glob("pn-seed1-*")), "checkpoint_average.pt")


def test_only_new_runs_are_run_and_only_like_runs_are_averaged(lm, tmp_path, capsys):
    assert powernorm(*lm) == 0
    assert powernorm(*lm, "seeds=[1,2]") == 0
    output = capsys.readouterr().out
    assert "1 of 2 runs to do" in output and re.search(r"\| pn +\| [\d.]+ ± [\d.]+ .*\| 2 ", output)
    before = rows(tmp_path)
    assert {path.name for path in (tmp_path / before[0]["run"]).glob("*.pt")} == {
        "checkpoint_last.pt",
        "checkpoint_average.pt",
    }

    assert powernorm(*lm, "optimization.max_update=8") == 0
    assert "1 of 1 ended in warm-up" in capsys.readouterr().out
    assert rows(tmp_path)[:2] == before
    (table,) = tables(runs_csv.read(tmp_path / "runs.csv"))
    assert [(line[1], line[table.header.index("seeds")]) for line in table.cells] == [("12", "2"), ("8", "1")]


def test_changed_data_makes_a_new_run(lm, small_corpus, tmp_path, capsys):
    def folder(*keys):
        assert powernorm(*lm, "dry_run=true", *keys) == 0
        return re.search(r"pn-seed1-\w+", capsys.readouterr().out)[0]

    copy = shutil.copytree(small_corpus, tmp_path / "copy")
    assert folder() == folder(f"raw={copy}", "common.log_interval=3", "+model.placement=pre")
    assert folder() == folder("model.diagnostics=false", "model.diagnostics_interval=3")
    (copy / "test.txt").write_text("lo it\n")
    assert folder() != folder(f"raw={copy}")


def test_a_sweep_is_one_table_and_a_diverged_run_a_row_of_it(lm, tmp_path, capsys):
    assert powernorm(*lm, "optimization.lr=[1e30,0.003]") == 0
    diverged, fine = rows(tmp_path)
    assert (diverged["status"], diverged["test"], fine["status"]) == ("diverged", "", "ok")
    assert re.search(
        r"\| norm +\| optimization.lr .*\n.*\n.*1e\+30.*1 of 1 diverged.*\n.*0\.003", capsys.readouterr().out
    )


def test_a_run_that_undoes_its_training_keeps_its_score_but_is_not_ok(lm, tmp_path, capsys):
    keys = ["norms=ln", "optimization.max_update=80", "common.log_interval=2", "lr_scheduler.warmup_updates=4"]
    keys += ["lr_scheduler.power=0.1", "lr_scheduler.end_learning_rate=0,3"]
    assert powernorm(*lm, *keys) == 0
    fine, collapsed = rows(tmp_path)
    assert (fine["status"], collapsed["status"]) == ("ok", "collapsed")
    assert float(collapsed["test"]) > float(fine["test"])
    assert f"test {collapsed['test']}, collapsed" in capsys.readouterr().out

    stored = tmp_path / collapsed["run"] / "result.json"  # as a release without this status left it
    stored.write_text(stored.read_text().replace('"collapsed"', '"ok"'))
    assert powernorm(*lm, *keys) == 0
    assert rows(tmp_path) == [fine, collapsed]
    assert re.search(rf"{float(collapsed['test']):.2f} .*1 of 1 collapsed", capsys.readouterr().out)


def trainings(out):
    return sum(path.read_text().count("done training") for path in Path(out).glob("models/*/train.log"))


def test_an_ablation_trains_only_the_norms_that_it_changes(lm, tmp_path):
    assert powernorm(*lm, "norms=[ln,pn]", "model.norm_backward=released,none") == 0
    ln, pn, same_ln, ablated = rows(tmp_path)
    assert trainings(tmp_path) == 3 and ablated["test"] != pn["test"]
    assert [same_ln[key] for key in ("test", "updates", "tid_mean")] == [
        ln[key] for key in ("test", "updates", "tid_mean")
    ]
    assert len(list(tmp_path.glob("models/*/scores/*"))) == 3
    assert (tmp_path / ln["run"] / "checkpoint_average.pt").samefile(
        tmp_path / same_ln["run"] / "checkpoint_average.pt"
    )


@pytest.mark.parametrize("change", ["deleted", "cut short"])
def test_a_model_that_is_lost_is_trained_again_when_it_is_needed(lm, tmp_path, change):
    assert powernorm(*lm) == 0
    (model,) = tmp_path.glob("models/*/checkpoint_average.pt")
    last = model.with_name("checkpoint_last.pt").read_bytes()
    model.unlink() if change == "deleted" else model.write_bytes(model.read_bytes()[:1000])
    assert powernorm(*lm, "dataset.max_tokens_valid=999") == 0
    first, second = rows(tmp_path)
    assert trainings(tmp_path) == 2 and (second["updates"], second["test"]) == ("12", first["test"])
    assert [path.read_bytes() for path in model.parent.glob("checkpoint_last.*.pt")] == [last]


def test_a_shared_model_names_the_machine_that_trained_it(lm, tmp_path):
    assert powernorm(*lm) == 0
    (record,) = tmp_path.glob("models/*/model.json")
    record.write_text(re.sub('"hardware": ".*"', '"hardware": "another"', record.read_text()))
    assert powernorm(*lm, "model.norm_penalty=l2_std") == 0
    assert rows(tmp_path)[1]["hardware"] == "another"


@pytest.mark.parametrize("key", ["generation.beam=1", "model.norm_eval_batch_stats=true"])
def test_another_way_of_scoring_reuses_the_model_and_gives_what_training_anew_does(small_corpus, tmp_path, key):
    def scored(out, *keys):
        own_text = ["translation", f"raw={small_corpus}", "source=src", "target=tgt", f"out={tmp_path / out}"]
        assert powernorm("run", *own_text, *QUICK, "norms=bn", *keys) == 0
        log = tmp_path / out / rows(tmp_path / out)[-1]["run"] / "test.log"
        return re.findall(r"^H-.*", log.read_text(), re.MULTILINE)  # with each translation's score

    usual, other = scored("one"), scored("two", key)
    assert usual != other and (scored("two"), scored("one", key)) == (usual, other)
    assert trainings(tmp_path / "one") == trainings(tmp_path / "two") == 1


def test_a_crash_shows_its_cause_and_is_tried_again(lm, capsys):
    for _ in range(2):
        assert powernorm(*lm, "dataset.train_subset=missing") == 1
        assert re.search(r"Dataset not found: missing.*train\.log", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("optimization.max_updates=3", "did you mean optimization.max_update"),
        ("max_update=3", "did you mean optimization.max_update"),
        ("seed=3", "did you mean seeds"),
        ("optimization.max_update=many", "max_update=many is not valid"),
        ("norms=[ln,pm]", "Unknown norm 'pm'"),
        ("model.norm_alpha_fwd=1.5", r"must be in \[0, 1\)"),
        ("scale=huge", "Unknown scale 'huge'"),
        ("seeds=[]", "seeds must be a list of numbers"),
        ("common.seed=2", r"with seeds=\["),
        ("model.decoder_norm=pn", r"with norms=\["),
        ("model.activation_fn=GELU", "GELU not supported"),
        ("optimization.lr=interval(0,1)", "names no values to run with"),
        ("optimization.lr=glob(*)", "names no values to run with"),
        ("optimization.lr=null", "lr=.* is not valid"),
        ("dataset.max_tokens=null", "A batch needs a size"),
        ("optimization.update_freq=0", "must be a positive number"),
        ("model.dropout=${nowhere}", "model.dropout is not valid"),
        ("model.decoder_embed_dim=-4", "cannot be built"),
        ("optimization.max_update=range(1,1000000000)", "more values than the 1,000 runs"),
        ("model.decoder_layers,model.dropout=1:2:3", "has 3 values for the 2 keys"),
        ("checkpoint.finetune_from_model=nowhere.pt", "nowhere.pt is not a file"),
        ("data.valid=nowhere", "has no nowhere.txt, which data.valid=nowhere asks for"),
        ("jobs=0", "jobs must be a number from 1"),
        ("launcher.nodes=2", "needs launcher=slurm"),
        ("raw=nowhere", "raw=nowhere is not a folder"),
        ("distributed_training.distributed_world_size=2", "cannot share an update evenly: .* is 1. .* multiple of 2"),
    ],
)
def test_bad_arguments_get_one_sentence_before_any_run(lm, tmp_path, capsys, key, message):
    assert powernorm(*lm, key) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line) and not list(tmp_path.glob("*seed*"))


def test_a_sweep_past_the_limit_is_refused_before_any_data_is_prepared(lm, tmp_path, capsys):
    assert powernorm(*lm, "model.dropout=range(0,100)", "optimization.max_update=range(0,100)") == 1
    assert "That makes 10,000 runs" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_no_batch_size_is_the_recipes_own_batch(lm):
    assert planned(*lm[1:], "dataset.batch_size=null")[0].folder == planned(*lm[1:])[0].folder


@pytest.mark.parametrize(("values", "expected"), [("1,3", [(1, 1), (3, 3)]), ("[2:1,4:2]", [(2, 1), (4, 2)])])
def test_keys_can_move_together(pairs, values, expected):
    keys = [f"raw={pairs}", "scale=smoke", "norms=ln", f"model.encoder_layers,model.decoder_layers={values}"]
    runs = planned("translation", *keys)
    assert [(run["model.encoder_layers"], run["model.decoder_layers"]) for run in runs] == expected
    assert planned("translation", *shlex.split(runs[1].planned.command)[3:])[0].folder == runs[1].folder


def test_a_dry_runs_commands_and_the_recorded_one_give_the_real_score(lm, tmp_path, capsys):
    keys = ["model.placement=[post]", "optimizer.adam_betas='(0.8,0.9)'", "criterion._name=cross_entropy"]
    assert powernorm(*lm, *keys, "dry_run=true") == 0
    assert not list(tmp_path.glob("*seed*"))
    train, average, _, test = map(shlex.split, capsys.readouterr().out.splitlines()[-4:])
    run(train)
    assert powernorm(*average[1:]) == 0
    by_hand = re.search(r"Perplexity: (\S+)", run(test))[1]
    assert powernorm(*lm, *keys, f"out={tmp_path}/real") == 0
    (row,) = rows(tmp_path / "real")
    assert float(row["test"]) == float(by_hand)
    assert powernorm(*shlex.split(row["command"])[1:], f"out={tmp_path}/real") == 0
    assert "0 of 1 runs to do" in capsys.readouterr().out


@pytest.fixture(scope="module")
def uninterrupted(small_corpus, tmp_path_factory):
    """By two commands at once on one folder."""
    out = tmp_path_factory.mktemp("uninterrupted")
    both = [start(["run", "lm", f"raw={small_corpus}", f"out={out}", *QUICK, *LONGER]) for _ in range(2)]
    outputs = [process.communicate()[0] for process in both]
    assert [process.returncode for process in both] == [0, 0], outputs
    return out


def test_two_commands_on_one_folder_train_once(uninterrupted):
    (row,) = rows(uninterrupted)
    assert (uninterrupted / row["run"] / "train.log").read_text().count("done training") == 1


def test_interruptions_change_nothing(lm, tmp_path, uninterrupted):
    def after_a_new_checkpoint(process):
        known, deadline = set(tmp_path.glob("models/*/checkpoint_*_*.pt")), time.time() + 200
        while not set(tmp_path.glob("models/*/checkpoint_*_*.pt")) - known:
            assert process.poll() is None and time.time() < deadline
            time.sleep(0.02)
        return process

    process = after_a_new_checkpoint(start([*lm, *LONGER]))
    os.killpg(process.pid, signal.SIGINT)
    assert "interrupted" in process.communicate()[0] and process.returncode == 130

    process = after_a_new_checkpoint(start([*lm, *LONGER]))
    process.kill()  # the command alone; its output ends only once fairseq has ended too
    process.communicate()
    (last,) = tmp_path.glob("models/*/checkpoint_last.pt")
    last.write_bytes(last.read_bytes()[:1000])  # as when the kill comes in the middle of fairseq's copy
    assert "done training" not in last.with_name("train.log").read_text()

    size = max(path.stat().st_size for path in last.parent.glob("*.pt")) // 2
    process = start([*lm, *LONGER], preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)))
    assert "File too large" in process.communicate()[0] and process.returncode == 1  # like a full disk

    process = start([*lm, *LONGER])
    assert process.communicate() and process.returncode == 0
    assert rows(tmp_path)[0]["test"] == rows(uninterrupted)[0]["test"]
    assert_same(model_of(tmp_path), model_of(uninterrupted))
    assert len({next(out.glob("*/diagnostics.csv")).read_bytes() for out in (tmp_path, uninterrupted)}) == 1


def test_a_run_that_stopped_while_scoring_is_not_trained_further(uninterrupted, lm, tmp_path):
    shutil.copytree(uninterrupted, tmp_path, symlinks=True, dirs_exist_ok=True)
    for name in ("result.json", "scores.json"):
        next(tmp_path.rglob(name)).unlink()
    assert powernorm(*lm, *LONGER) == 0
    assert rows(tmp_path)[0]["updates"] == "120"
    assert_same(model_of(tmp_path), model_of(uninterrupted))


def test_two_processes_by_themselves_and_through_the_launcher(lm, tmp_path):
    two = "distributed_training.distributed_world_size=2"
    for name, keys in {"one": [], "two": [two], "launched": [two, "launcher=local"]}.items():
        assert powernorm(*lm, "optimization.update_freq=2", "model.dropout=0", f"out={tmp_path}/{name}", *keys) == 0
    one, two, launched = (float(rows(tmp_path / name)[0]["test"]) for name in ("one", "two", "launched"))
    assert two == pytest.approx(one, rel=0.01) and launched == pytest.approx(one, rel=0.01)
    assert list(tmp_path.glob("launched/models/*/train.rank1.log"))


def test_a_data_bin_is_taken_as_it_is(small_corpus, tmp_path):
    prefixes = [f"--{split}pref={small_corpus}/{split}" for split in ("train", "valid", "test")]
    run(["fairseq-preprocess", "-s", "src", "-t", "tgt", *prefixes, f"--destdir={tmp_path}/bin"])
    before = sorted((tmp_path / "bin").iterdir())
    assert (
        powernorm("run", "translation", f"raw={tmp_path}/bin", f"out={tmp_path}/my runs é", "scale=smoke", "norms=rbn")
        == 0
    )
    (row,) = rows(tmp_path / "my runs é")
    output = (tmp_path / "my runs é" / row["run"] / "test.log").read_text()
    hypotheses = [
        h for _, h in sorted((int(n), h) for n, h in re.findall(r"^H-(\d+)\t\S+\t(.*)", output, re.MULTILINE))
    ]
    expected = sacrebleu.corpus_bleu(
        hypotheses, [(small_corpus / "test.tgt").read_text().splitlines()], tokenize="none"
    )
    assert float(row["test"]) == round(expected.score, 2) > 0
    assert sorted((tmp_path / "bin").iterdir()) == before


def test_part_of_a_split_is_never_scored(pairs, text):
    with pytest.raises(metrics.IncompleteOutput, match="1 of the 27"):
        metrics.sacrebleu("H-0\t-1.0\t▁lo\n", Prepared.load(pairs), "test")
    with pytest.raises(metrics.IncompleteOutput, match="scored 5 of"):
        metrics.perplexity("Evaluated 5 tokens\nPerplexity: 3.0", Prepared.load(text), "test")


def test_compounds_are_split():
    assert metrics.split_compounds("ein EU @-@ Land - gut") == "ein EU ##AT##-##AT## Land - gut"


def test_quickstart_ends_in_commands_that_work(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert powernorm("quickstart", "norms=pn", "optimization.max_update=200") == 0
    bleu, perplexity = (float(row["test"]) for row in rows("runs/quickstart"))
    assert Path("runs/quickstart/report.html").read_text().count("<h3>Learning curves") == 2
    assert bleu > 20 and perplexity < 300  # chance: 0, and 1,000
    train, generate = (
        shlex.split(line) for line in capsys.readouterr().out.splitlines() if line.startswith("fairseq-")
    )
    assert "--arch transformer_pn" in " ".join(train)
    run(train)
    assert "Translated 200 sentences" in run(generate)
