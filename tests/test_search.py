"""Tuning and `margin`: their rules in simulation, and real runs."""

import json
import math
import os
import re
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
from drivers import planned, powernorm, rows, saved_weights, start
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from powernorm_fairseq.experiments.planning import plan
from powernorm_fairseq.experiments.planning.request import parse_request
from powernorm_fairseq.experiments.search.climb import Climb
from powernorm_fairseq.experiments.search.seeds import second_stage
from powernorm_fairseq.experiments.search.study import Study
from powernorm_fairseq.experiments.search.tuning import scaled
from powernorm_fairseq.norms import NORMS
from powernorm_fairseq.norms.options import options_of
from powernorm_fairseq.report.contrasts import contrasts
from powernorm_fairseq.report.tables import tables
from powernorm_fairseq.results import design
from powernorm_fairseq.results.design import Design, Stages
from powernorm_fairseq.results.evidence import paired_difference
from powernorm_fairseq.results.lines import lines_of
from powernorm_fairseq.results.result import Result

ROW = Result(
    corpus="ptb", recipe="ptb", scale="cpu", norm="", placement="pre", seed=0, metric="perplexity", status="ok",
    precision="fp32", settings={}, comparison="c", run="",
)  # fmt: skip


def result(norm, seed, score, **columns):
    return replace(ROW, norm=norm, seed=seed, run=f"{norm}-{seed}-{columns}", valid=score, test=score, **columns)


def with_margin(truth, noise, margin, limit, first, random):
    """The whole procedure, on scores that share each seed's luck. Returns the lines of the norms after the baseline."""

    def runs(seeds):
        luck = {seed: random.normal(0, 3) for seed in seeds}
        return [result(n, s, mean + luck[s] + random.normal(0, noise)) for s in seeds for n, mean in truth.items()]

    how = Design(stages={"c": Stages(margin, first)})
    results = runs(first)
    return lines_of(results + runs(second_stage(results, how, margin, limit)), how)[1:]


@pytest.mark.parametrize(
    ("others", "noise", "limit", "first"), [(1, 0.4, 200, 3), (1, 1.0, 10, 5), (4, 0.3, 200, 5), (4, 0.5, 8, 5)]
)
def test_a_margin_keeps_the_intervals_coverage_and_the_rate_of_false_verdicts(others, noise, limit, first):
    random, count = np.random.default_rng(0), 1500
    truth = {"ln": 100, **{f"same{number}": 100 for number in range(others)}}
    found = [with_margin(truth, noise, 0.5, limit, [*range(1, first + 1)], random) for _ in range(count)]
    differences = [line.difference for lines in found for line in lines]
    slack = 2.6 * math.sqrt(0.05 * 0.95 / count)  # of the simulation itself
    assert np.mean([abs(d.mean) <= d.margin for d in differences]) == pytest.approx(0.95, abs=slack)
    assert np.mean([any(re.match("better|worse", line.verdict) for line in lines) for lines in found]) <= 0.05 + slack
    assert all(d.margin <= 0.5 or d.pairs == limit for d in differences)


def test_a_true_difference_is_covered_and_found():
    random = np.random.default_rng(1)
    found = [
        with_margin({"ln": 100, "pn": 98.8, "bn": 101.2}, 0.4, 0.5, 50, [1, 2, 3, 4, 5], random) for _ in range(1000)
    ]
    assert np.mean([abs(pn.difference.mean + 1.2) <= pn.difference.margin for pn, _ in found]) == pytest.approx(
        0.95, abs=0.018
    )
    assert np.mean([(pn.verdict, bn.verdict) == ("better", "worse") for pn, bn in found]) > 0.98


@pytest.mark.parametrize("differences", [[-1, 0, 1], [4, 4.5, 7, 3, 5]])
def test_a_detectable_difference_is_detected_four_times_in_five(differences):
    effect = paired_difference(differences).detectable
    trials = np.random.default_rng(0).normal(effect, np.std(differences, ddof=1), (20_000, len(differences)))
    assert np.mean(stats.ttest_1samp(trials, 0, axis=1).pvalue < 0.05) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("shift", "margin", "metric", "verdict"),
    [
        (-2, None, "perplexity", "better"),
        (-2, None, "accuracy", "worse"),
        (0.3, 1, "perplexity", "worse, by less than 1"),
        (0.1, 0.5, "perplexity", "equal within 0.5"),
        (0.1, None, "perplexity", "undecided"),
        (0.1, 0.25, "perplexity", "undecided: about 6 more seeds"),  # (4.303 × 0.1 / 0.15)² = 8.2
    ],
)
def test_verdicts(shift, margin, metric, verdict):
    scores = {"rms": [90, 90, 90], "pn": [89.9 + shift, 90 + shift, 90.1 + shift]}
    runs = [result(norm, seed, x, metric=metric) for norm, own in scores.items() for seed, x in enumerate(own)]
    (table,) = tables(runs, Design(baseline="rms", margin=margin))
    assert table.cells[1][-1] == verdict and "test − RMS (95% interval)" in table.header
    assert ("detectable" in table.header) == (margin is None)


def test_a_norm_that_diverged_gets_no_verdict_and_buys_no_seeds():
    runs = [result("ln", seed, 100) for seed in (1, 2, 3)] + [
        result("pn", n, None, status="diverged") for n in (1, 2, 3)
    ]
    runs += [result("bn", 1, 100), result("bn", 2, 101), result("bn", 3, 900, status="collapsed")]
    assert [line.verdict for line in lines_of(runs, Design())] == ["", *["undecided: not every run is ok"] * 2]
    assert second_stage(runs, Design(), 0.5, 10) == []


def test_contrasts_pair_any_two_norms_within_a_comparison():
    scores = {("pn", "c"): [1, 2, 3], ("bn", "c"): [5, 6.1, 6.9], ("bn", "d"): [0, 0, 0]}
    runs = [result(n, seed, x, comparison=c) for (n, c), own in scores.items() for seed, x in enumerate(own)]
    (line,) = contrasts(lines_of(runs, Design()), [("pn", "bn"), ("pn", "ln")])
    assert (line.difference.mean, line.verdict) == (pytest.approx(-4), "better")


def test_a_contrast_that_is_repeated_counts_once_by_its_first_runs():
    scores = {("pn", "c"): [1, 2, 3], ("bn", "c"): [2, 3.3, 4.7], ("pn", "d"): [9, 9, 9], ("bn", "d"): [0, 1, 2]}
    runs = [result(n, seed, x, comparison=c) for (n, c), own in scores.items() for seed, x in enumerate(own)]
    lines = lines_of(runs, Design())
    assert len(contrasts(lines, [("pn", "bn")])) == 2
    (line,) = contrasts([replace(line, setting={}) for line in lines], [("pn", "bn")])
    assert (line.difference.mean, line.verdict) == (pytest.approx(-4 / 3), "better")


def climbed(loss, keys=1, limit=10):
    climb = Climb(keys, lambda point: max(map(abs, point)) <= limit)
    while wanted := climb.wanted():
        climb.losses |= {point: loss(*point) for point in wanted}
    return climb


@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(1, 4))
def test_a_climb_finds_the_best_through_values_that_diverge(first, second, room):
    one = climbed(lambda x: math.inf if x > first + room else 1 + (x - first) ** 2)
    two = climbed(lambda x, y: 1 + (x - first) ** 2 + (y - second) ** 2, keys=2)
    assert (one.best, two.best, one.at_limit(), two.at_limit()) == ((first,), (first, second), set(), set())


def test_a_climb_crosses_noise_and_zero_scores_and_knows_its_limit():
    assert climbed(lambda x: {0: 100, -1: 101, -2: 100.5, -3: 98}.get(x, 150)).best == (-3,)
    assert climbed(lambda x: -20 if x == -6 else 0).best == (-6,)
    falling, flat = climbed(lambda x: -x, limit=3), climbed(lambda x: 100 + abs(x) / 100)
    assert (falling.best, falling.at_limit(), len(flat.losses), flat.at_limit()) == ((3,), {0}, 7, {0})


def test_proportions_stay_below_one_and_whole_numbers_whole():
    assert [scaled("model.norm_alpha_fwd", 0.9, steps) for steps in (-1, 1)] == [0.818182, 0.947368]
    assert (scaled("model.dropout", 0.5, 2), scaled("a.b", 300, -3), scaled("a.b", 0.004, 1)) == (0.8, 38, 0.008)


def keys_for(corpus, out, *keys):
    keys = ["scale=smoke", "data.subwords=120", "model.autocast=off", "optimization.max_update=20", *keys]
    return ["lm", f"raw={corpus}", f"out={out}", "model.diagnostics=false", "report=false", *keys]


def study(*arguments):
    request = parse_request(arguments[0], list(arguments[1:]))
    return Study(request, plan.variants(request), plan.prepare_data(request))


def test_a_key_that_a_norm_does_not_take_costs_it_no_trial(small_corpus, tmp_path):
    trials = study(*keys_for(small_corpus, tmp_path, "norms=ln,dyt", "tune=model.norm_alpha_init")).next_trials()
    assert [(run.planned.norm, run["model.norm_alpha_init"]) for run in trials] == [
        ("dyt", None),
        ("dyt", 0.25),
        ("dyt", 1),
    ]


def test_every_option_starts_from_the_value_that_gives_the_shared_model(small_corpus, tmp_path):
    for norm in ("rbn", "pn", "un", "dyt"):
        keys = [f"model.norm_{name}" for name, each in options_of(NORMS[norm]).items() if each.kind in (int, float)]
        keys = [key for key in keys if key != "model.norm_groups" or norm == "pn"]
        (search,) = study(*keys_for(small_corpus, tmp_path, f"norms={norm}", f"tune={','.join(keys)}")).searches
        (named,) = planned(
            *keys_for(small_corpus, tmp_path, f"norms={norm}", *(f"{k}={v}" for k, v in search.start.items()))
        )
        assert named.planned.model_hash == search.origin.planned.model_hash and list(search.start) == keys


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("tune=optimization.rl", "did you mean optimization.lr"),
        ("tune=model.norm_alpha_init", "nothing to tune"),
        ("tune=common.log_interval", "nothing to tune"),
        ("tune=model.attention_dropout", "give model.attention_dropout=VALUE"),
        ("tune=model.placement", "one positive number"),
        ("tune=optimization.lr optimization.lr=1,2", "takes one value"),
        ("tune=optimization.lr seeds=0,1", "kept for the trials"),
        ("baseline=rms", "must be one of the norms"),
        ("margin=1 norms=bn,pn", "must be one of the norms"),
        ("margin=nan", "positive number"),
        ("margin=1 seeds=1", "two seeds"),
        ("max_seeds=4", "limit of margin="),
        ("margin=1 max_seeds=900", "up to 2,700 runs"),
        ("model.reestimate=-1", "number of batches"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_run(small_corpus, tmp_path, capsys, keys, message):
    assert powernorm("run", *keys_for(small_corpus, tmp_path, *keys.split())) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "models").exists()


FAIR = (
    "norms=rms,pn",
    "baseline=rms",
    "tune=optimization.lr",
    "max_factor=2",
    "margin=0.001",
    "seeds=1,2",
    "max_seeds=3",
)


@pytest.fixture(scope="module")
def out(small_corpus, tmp_path_factory):
    """A whole study, whose first command was killed among its trials."""
    folder = tmp_path_factory.mktemp("fair")
    arguments = ["run", *keys_for(small_corpus, folder, *FAIR)]
    with start([*arguments, "jobs=1"]) as killed:
        said = "".join(iter(lambda: "" if "[2/" in (line := killed.stdout.readline()) else line, ""))
        os.killpg(killed.pid, signal.SIGKILL)
    assert "Expecting about 16 runs" in said and "may add up to 4 runs" in said and "the rest takes about" in said
    assert powernorm(*arguments) == 0
    return folder


def test_a_study_tunes_on_validation_and_answers_both_questions(out):
    tunings, trials = design.read([out]).tunings, rows(out / "trials")
    assert len(trials) == 6 and {(row["seed"], row["test"]) for row in trials} == {("0", "")}
    assert not list(out.glob("models/*-seed0-*/scores/*/test.log"))
    for tuning in tunings:
        best = min((row for row in trials if row["norm"] == tuning.norm), key=lambda row: float(row["valid"]))
        assert tuning.chosen["optimization.lr"] == json.loads(best["settings"])["optimization.lr"]
    assert [(tuning.chosen, tuning.at_limit) for tuning in tunings] == [
        ({"optimization.lr": 0.012}, ["optimization.lr"])
    ] * 2
    assert sorted(row["seed"] for row in rows(out)) == sorted("123" * 4)
    assert powernorm("report", out) == 0
    table, page = ((out / name).read_text() for name in ("report/tables.md", "report.html"))
    assert re.findall(r"^\| (rms|pn) +\| (\w+)", table, re.MULTILINE) == [
        (n, r) for r in ("shared", "tuned") for n in ("rms", "pn")
    ]
    assert "optimization.lr=0.012 (at the limit)" in table and "Stein's" in table and "test − RMS" in table
    assert "Tuning optimization.lr" in page and "Differences from the baseline" in page and "Sweep over" not in page
    assert powernorm("report", out, "baseline=bn") == 1


def test_another_test_set_changes_no_chosen_value(out, small_corpus, tmp_path):
    corpus = shutil.copytree(small_corpus, tmp_path / "corpus")
    (corpus / "test.txt").write_text("".join((corpus / "train.txt").read_text().splitlines(keepends=True)[:30]))
    keys = keys_for(corpus, tmp_path / "out", "norms=pn", "tune=optimization.lr", "max_factor=2")
    assert powernorm("run", *keys) == 0
    (ours,), theirs = design.read([tmp_path / "out"]).tunings, design.read([out]).tunings[1]
    assert (ours.chosen, ours.trials) == (theirs.chosen, theirs.trials)
    assert not {row["test"] for row in rows(tmp_path / "out")} & {row["test"] for row in rows(out)}


def test_from_too_low_and_from_diverging_a_search_arrives_at_one_value(small_corpus, tmp_path):
    for rate in (0.006 / 8, 0.006 * 1024):
        keys = keys_for(small_corpus, tmp_path, "norms=ln", "tune=optimization.lr", f"optimization.lr={rate}")
        assert powernorm("run", *keys) == 0
    low, high = design.read([tmp_path]).tunings
    assert high.trials[-1].valid is None and low.chosen == high.chosen and not low.at_limit


def test_an_option_that_no_norm_takes_is_pointed_out(small_corpus, tmp_path, capsys):
    options = "model.norm_alpha=0.5", "model.norm_alpha_init=1"
    assert powernorm("run", *keys_for(small_corpus, tmp_path, "norms=ln,dyt", "dry_run=true", *options)) == 0
    assert re.findall(r"(\S+) changes nothing", capsys.readouterr().out) == ["model.norm_alpha"]


def test_a_damaged_design_is_named(out, tmp_path, capsys):
    shutil.copy(out / "runs.csv", tmp_path)
    (tmp_path / design.NAME).write_text((out / design.NAME).read_text().replace('"chosen"', '"picked"'))
    assert powernorm("report", tmp_path) == 1 and "design.json is damaged" in capsys.readouterr().err


def test_one_model_is_scored_with_its_own_statistics_and_with_fresh_ones(small_corpus, tmp_path):
    assert powernorm("run", *keys_for(small_corpus, tmp_path, "norms=ln,bn", "model.reestimate=0,3")) == 0
    ln, bn, ln_again, fresh = rows(tmp_path)
    assert len(list((tmp_path / "models").iterdir())) == 2 and ln_again["comparison"] == fresh["comparison"]
    assert ln["test"] == ln_again["test"] and bn["test"] != fresh["test"]
    own, new = (saved_weights(tmp_path / fresh["run"], f"checkpoint_{name}.pt") for name in ("average", "reestimated"))
    assert {key.split(".")[-1] for key in own if not own[key].equal(new[key])} == {"running_mean", "running_var"}


def test_validating_more_often_changes_neither_a_model_nor_its_name(small_corpus, tmp_path):
    names, weights = [], []
    for interval in (0, 3):
        keys = keys_for(
            small_corpus, tmp_path / str(interval), "norms=pn", f"dataset.validate_interval_updates={interval}"
        )
        assert powernorm("run", *keys) == 0
        (run,) = planned(*keys)
        names.append(run.planned.run)
        weights.append(saved_weights(run.folder, "checkpoint_average.pt"))
    assert names[0] == names[1] and all(value.equal(weights[1][key]) for key, value in weights[0].items())
    assert planned(*keys, "checkpoint.patience=2")[0].score != planned(*keys[:-1], "checkpoint.patience=2")[0].score
