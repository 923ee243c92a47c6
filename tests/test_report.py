"""The tables' statistics, their formats, and the report of real runs."""

import csv
import html
import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from drivers import powernorm, rows
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from powernorm_fairseq.files import csv_text
from powernorm_fairseq.report import table_formats
from powernorm_fairseq.report.collect import collect
from powernorm_fairseq.report.published import published
from powernorm_fairseq.report.style import styles
from powernorm_fairseq.report.sweeps import sweep_plots
from powernorm_fairseq.report.tables import Bold, tables
from powernorm_fairseq.results import evidence, runs_csv
from powernorm_fairseq.results.history import History, layers_in_order
from powernorm_fairseq.results.result import Result, numbers

HOSTILE = "=1+1 <b>&amp; *a* [x](y) | $\\frac{ %_#"
DIFFERENCE = "test − LN (95% interval)"
LN = [100, 103, 106]


def seed_rows(norm, scores, **columns):
    """None stands for a seed that diverged."""
    return [
        {"corpus": "ptb", "recipe": "ptb", "scale": "cpu", "placement": "pre", "metric": "perplexity"}
        | {"settings": "{}", "comparison": "c", "precision": "fp32", "norm": norm, "seed": seed, "valid": score}
        | {"run": f"{norm}-{seed}-{columns.get('comparison')}", "test": score, "status": "ok" if score else "diverged"}
        | columns
        for seed, score in enumerate(scores, 1)
    ]


def seeds(norm, scores, **columns):
    return [Result.from_cells(row, Path()) for row in seed_rows(norm, scores, **columns)]


def cells(runs, column):
    (table,) = tables(runs)
    return {line[0]: line[table.header.index(column)] for line in table.cells}


@given(st.lists(st.integers(-500, 500), min_size=2, max_size=8).filter(lambda values: len(set(values)) > 1))
def test_the_interval_is_the_paired_t_tests(differences):
    ours, theirs = evidence.paired_difference(differences), stats.ttest_1samp(differences, 0)
    assert (ours.mean - ours.margin, ours.mean + ours.margin) == pytest.approx(theirs.confidence_interval())
    assert ours.p == pytest.approx(theirs.pvalue)


def test_seeds_are_paired_and_only_evidence_is_bold():
    runs = seeds("ln", LN) + seeds("pn", [98.1, 101, 103.9])[::-1] + seeds("bn", [104, 102, 108]) + seeds("rms", [90])
    found = cells(runs + seeds("pn_v", [99, 102, 105]), DIFFERENCE)
    assert found["pn"] == "−2.00 (−2.25 to −1.75)"  # 4.303 × 0.1 / √3, though the seeds themselves spread by 3
    assert (found["rms"], found["pn_v"]) == ("−10.00 (no interval; 1 shared seed)", "−1.00 (no interval)")
    assert [norm for norm, cell in found.items() if isinstance(cell, Bold)] == ["pn"]
    assert cells(runs, "test")["ln"] == "103.00 ± 3.00"
    (table,) = tables(runs)
    assert "One seed gives no interval" in table_formats.markdown(table)
    assert "**−2.00 (" in table_formats.markdown(table) and r"\textbf{$-$2.00 (" in table_formats.latex(table)


def test_a_lead_over_a_collapsed_run_says_so_and_is_not_bold():
    cell = cells(seeds("ln", LN, status="collapsed") + seeds("pn", [98.1, 101, 103.9]), DIFFERENCE)["pn"]
    assert cell == "−2.00 (−2.25 to −1.75; against a collapsed run)" and not isinstance(cell, Bold)


def test_a_table_says_when_it_shows_nothing():
    def notes(runs):
        return " ".join(tables(runs)[0].notes)

    clear, noisy = (seeds("ln", LN) + seeds("pn", scores) for scores in ([98.1, 101, 103.9], [104, 102, 108]))
    assert ["meets that bar" in notes(runs) for runs in (clear, noisy, seeds("ln", LN))] == [False, True, False]
    assert ["say nothing" in notes(seeds("ln", LN, scale=scale)) for scale in ("smoke", "cpu")] == [True, False]


def test_a_placement_that_was_not_given_is_still_named():
    post = seeds("pn", LN, placement="post", settings='{"model.placement": "post"}', comparison="d")
    assert cells(seeds("ln", LN) + post, "model.placement") == {"ln": "pre", "pn": "post"}


def test_survivors_of_a_divergence_are_never_bold():
    runs = seeds("ln", [*LN, 100]) + seeds("pn", [98.1, 101, 103.9, None])
    assert (cells(runs, "status")["pn"], cells(runs, "seeds")["pn"]) == ("1 of 4 diverged", "3")
    assert not isinstance(cells(runs, DIFFERENCE)["pn"], Bold)


def test_a_difference_over_some_of_the_seeds_says_so_and_is_never_bold():
    cell = cells(seeds("ln", LN) + seeds("pn", [98.1, 101, 103.9, 150]), DIFFERENCE)["pn"]
    assert cell == "−2.00 (−2.25 to −1.75; 3 shared seeds)" and not isinstance(cell, Bold)


def test_layers_have_their_place_in_the_model_though_no_batch_met_them_all(tmp_path):
    batches = {1: "zm", 2: "ka", 3: "zka", 4: "zmk"}
    lines = [f"{update},{layer},tid_mean,,1" for update, layers in batches.items() for layer in layers]
    (tmp_path / "diagnostics.csv").write_text("\n".join(["update,layer,measure,rank,value", *lines, ""]))
    assert layers_in_order([History(tmp_path)]) == list("zmka")


def test_holms_correction():
    assert evidence.survive_holm([0.04, None, 0.01, 0.03]) == [False, False, True, False]
    assert evidence.survive_holm([0.04, 0.02]) == [True, True]


def test_unlike_runs_are_neither_paired_nor_shown_alike():
    (table,) = tables(seeds("ln", LN) + seeds("pn", LN, comparison="d", precision="bf16"))
    assert DIFFERENCE not in table.header and [line[:2] for line in table.cells] == [["ln", "fp32"], ["pn", "bf16"]]


def test_another_commit_does_not_hide_another_precision():
    (table,) = tables(seeds("ln", LN, commit="v1") + seeds("ln", LN, comparison="d", precision="bf16", commit="v2"))
    assert [line[:3] for line in table.cells] == [["ln", "fp32", "v1"], ["ln", "bf16", "v2"]]


def test_a_comparison_names_every_commit_of_its_runs():
    paired = seeds("ln", LN, commit="v2") + seeds("pn", LN, commit="v1")
    (table,) = tables(paired + seeds("ln", LN, comparison="d", commit="v3"))
    assert [line[:2] for line in table.cells] == [["ln", "v1, v2"], ["pn", "v1, v2"], ["ln", "v3"]]


def test_runs_of_another_release_are_no_point_of_a_sweep(tmp_path):
    runs = seeds("ln", LN, commit="v1") + seeds("ln", LN, commit="v2", comparison="d", settings='{"a.b": 1}')
    runs_csv.add(tmp_path / "runs.csv", runs)
    assert powernorm("report", tmp_path) == 0
    page = (tmp_path / "report.html").read_text()
    assert "<td>default</td><td>v1</td>" in page and "Sweep" not in page


def test_two_corpora_of_one_name_are_two_tables_and_no_sweep(tmp_path):
    def own(raw, **columns):
        command = f"powernorm run lm raw={raw} scale=cpu"
        return seeds("ln", LN, corpus="lm", recipe="lm", command=command, comparison=raw, **columns)

    for first, second in (
        ({"data_hash": "1"}, {"data_hash": "2"}),
        ({}, {}),
    ):  # as this release stores them, and the last
        found = tables(own("news", **first) + own("poems", settings='{"a.b": 1}', **second))
        assert [re.search(r"raw=(\w+)", table.title)[1] for table in found] == ["news", "poems"]
    assert len(tables(own("news", data_hash="1") + own("moved", data_hash="1"))) == 1


def test_one_run_on_two_kinds_of_hardware_is_two_results(tmp_path):
    for hardware, shift in {"H100": 0, "Zen 5": 10}.items():
        runs = seeds("ln", LN, hardware=hardware) + seeds("pn", [score - shift for score in LN], hardware=hardware)
        (tmp_path / hardware).mkdir()
        for folder in (tmp_path, tmp_path / hardware, tmp_path):
            runs_csv.add(folder / "runs.csv", runs)
    for paths in ([tmp_path], [tmp_path / "H100", tmp_path / "Zen 5", tmp_path]):
        (table,) = tables(collect(paths))
        assert [(line.setting["hardware"], len(line.seeds), line.difference.mean) for line in table.lines[1::2]] == [
            ("H100", 3, 0),
            ("Zen 5", 3, -10),
        ]


def test_two_versions_of_a_norm_are_not_averaged():
    first, second = (seeds("own", [score], model_name=f"own-seed1-{score}", run=score) for score in (90, 110))
    (table,) = tables(seeds("ln", [100]) + first + second)
    assert [line.difference.mean for line in table.lines[1:]] == [-10, 10] and "model" in table.header


def test_keys_that_move_together_share_a_figure_of_validation_scores():
    steps = [{"a.b": n, "a.c": 2 * n} for n in (10, 2)]
    runs = [run for s in steps for run in seeds("ln", [1], valid=s["a.b"], settings=json.dumps(s), comparison=str(s))]
    (plot,) = sweep_plots(tables(runs)[0].lines, styles(["ln"]))
    panel = plot.figure.axes[0]
    assert [label.get_text() for label in panel.get_xticklabels()] == ["2:4", "10:20"]
    assert list(panel.lines[0].get_ydata()) == [2, 10]


def test_published_figures_are_marked_unless_the_run_is_the_papers():
    (run,) = seeds("pn", [35], corpus="iwslt14", recipe="iwslt14", scale="paper")
    assert published(run)[0] == "35.87; LN +0.4; BN +1.5 (Shen, pre-norm)"
    changes = [{"scale": "cpu"}, {"corpus": "iwslt14 (subset: 9)"}, {"placement": "post"}, {"settings": {"a.b": 1}}]
    assert all(published(replace(run, **change))[0].endswith("†") for change in changes)
    assert published(replace(run, corpus="synthetic-pair")) == ("", [])


def test_scoring_with_batch_statistics_has_published_figures_of_its_own():
    (run,) = seeds("bn", [35], corpus="iwslt14", recipe="iwslt14", settings='{"model.norm_eval_batch_stats": true}')
    assert published(run)[0] == "27.2 (Wang, pre-norm) †"
    assert published(replace(run, placement="post"))[0] == "34.8 (Wang, post-norm) †"
    assert published(replace(run, corpus="ptb", recipe="ptb")) == ("", [])


def test_the_bootstrap_tells_a_real_difference_from_none(tmp_path):
    references = [f"the {n} cats sat on {n + 1} mats today" for n in range(60)]

    def spoilt(every, start=0):
        return ["no" if n % every == start else line for n, line in enumerate(references)]

    systems = {"ln": spoilt(2), "same": spoilt(2), "as good": ["no", *spoilt(2, 1)[1:]], "better": spoilt(10)}
    for name, hypotheses in systems.items():
        (tmp_path / name).mkdir()
        evidence.keep_sentences(tmp_path / name, hypotheses, references)
    baseline, *others = (tmp_path / name for name in systems)
    same, as_good, better = evidence.bootstrap_p_values(baseline, others, "nrefs:1|tok:none|smooth:exp")
    assert same == 1 and as_good > 0.2 and better < 0.01


def test_names_stay_text_in_every_format(tmp_path):
    runs = [
        run
        for value in (HOSTILE, "plain")
        for run in seeds("[x", LN, corpus=HOSTILE, comparison=f"../{value}", settings=json.dumps({"a.b": value}))
    ]
    runs_csv.add(tmp_path / "runs.csv", runs)
    assert powernorm("report", tmp_path / "runs.csv") == 0
    page = (tmp_path / "report.html").read_text()
    assert html.escape(HOSTILE) in page and "<b>" not in page and "Sweep over a.b" in page
    markdown, latex, sheet = (
        (tmp_path / f"report/tables.{end}").read_text("utf-8-sig") for end in ("md", "tex", "csv")
    )
    assert r"| \[x    | =1+1 \<b>\&amp; \*a\* \[x](y) \| \$\\frac{ %\_# |" in markdown
    assert (
        r"{[}x & =1+1 \textless{}b\textgreater{}\&amp; {*}a{*} {[}x](y) \textbar{} \$\textbackslash{}frac\{ " in latex
    )
    first = next(csv.DictReader(io.StringIO(sheet)))
    assert (first["corpus"], first["test_mean"], first["test_sd"]) == (f"'{HOSTILE}", "103.0", "3.0")
    assert {path.name for path in tmp_path.iterdir()} == {".runs.lock", "report", "report.html", "runs.csv"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test": "n/a"}, "'n/a', which is not a number"),
        ({"valid": "NaN"}, "'NaN', which is not a number"),
        ({"test": ""}, "has no test score"),
        ({"metric": "bleu"}, "unknown metric 'bleu'"),
        ({"settings": "[]"}, "not a JSON object"),
        ({"comparison": ""}, "has no comparison"),
    ],
)
def test_an_edited_row_that_makes_no_sense_is_named(tmp_path, capsys, change, message):
    (tmp_path / "runs.csv").write_text(csv_text(seed_rows("ln", [1], **change)))
    assert powernorm("report", tmp_path) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("score", "rate"), [("99.125", "7,422"), ("99,125", "7.422"), (99.125, "7422.0")])
def test_numbers_as_a_spreadsheet_saves_them(score, rate):
    runs = seeds("ln", [score], tokens_per_second=rate)
    assert (numbers(runs, "test"), numbers(runs, "tokens_per_second")) == ([99.125], [7422])


def test_late_means_are_over_the_last_fifth_of_the_norms_under_test(tmp_path):
    lines = [f"{n},{side}.a,tid_mean,,{n * k}" for n in range(1, 11) for side, k in (("encoder", 1), ("decoder", 7))]
    (tmp_path / "diagnostics.csv").write_text("\n".join(["update,layer,measure,rank,value", *lines, ""]))
    (tmp_path / "train.log").write_text(
        "".join(f'x | {{"epoch": 1, "num_updates": "{n}", "wps": "{w}"}}\n' for n, w in [(1, 9), (1, 2), (2, 4)])
    )
    assert History(tmp_path).summary() == {"tid_mean": 9.5, "tokens_per_second": 3}


@pytest.mark.parametrize(
    ("losses", "status"),
    [
        ([7, 4, 3.9, 3.8, 3.6, 3.5, 3.4, 5.6, 7, 9.9], "collapsed"),
        ([1, 0.6, 0.4, 0.3, 0.3, 0.3, 0.3, 0.9, 1, 1], "collapsed"),  # two classes, back to guessing
        ([8] * 10 + [3.4, 3.5] * 44 + [4.7] * 2, "collapsed"),  # late, and not all the way
        ([1] * 10 + [0.2, 0.4] * 44 + [0.5] * 2, "ok"),  # small batches are noisy
        ([7, 5, 4, 4, 3.6, 9.9, 9.9, 5.6, 4, 3.8], "ok"),  # it recovered
        ([2, 1, 0.1, 0.01, 0.001, 0.001, 0.001, 0.001, 0.001, 0.01], "ok"),  # learnt by heart
        ([5, 5.1, 5, 5.1, 5, 5.1, 5, 5.1, 5, 5.2], "ok"),  # nothing learnt, so nothing lost
        ([7, 4, 9], "ok"),  # too short to tell
    ],
)
def test_a_report_finds_a_collapse_in_a_run_that_was_stored_as_ok(tmp_path, losses, status):
    (row,) = seeds("bn", [100])
    runs_csv.add(tmp_path / "runs.csv", [row])
    (tmp_path / row.run).mkdir()
    lines = (f'x | {{"epoch": 1, "num_updates": "{n}", "loss": "{loss}"}}\n' for n, loss in enumerate(losses, 1))
    (tmp_path / row.run / "train.log").write_text("".join(lines))
    (found,) = collect([tmp_path])
    assert (found.status, numbers([found], "test")) == (status, [100])


@pytest.fixture(scope="module")
def out(small_corpus, tmp_path_factory):
    """Two norms at a good learning rate, and at one that diverges."""
    folder = tmp_path_factory.mktemp("report")
    keys = ["source=src", "target=tgt", "scale=smoke", "data.subwords=120", "norms=[ln,pn]", "model.autocast=off"]
    keys += [f"raw={small_corpus}", f"out={folder}", "optimization.lr=0.006,1e30", "optimization.max_update=20"]
    assert powernorm("run", "translation", *keys) == 0
    return folder


def test_a_run_ends_in_a_page_that_needs_no_other_file(out):
    page = (out / "report.html").read_text()
    assert page.count("1 of 1 diverged") == 2 and "sacreBLEU signature: nrefs:1" in page
    assert all(f"<td>{float(row['test']):.2f}</td>" in page for row in rows(out) if row["status"] == "ok")
    assert re.search(r"<td>[01]\.\d{3}</td>", page), "no bootstrap"
    source, translation = (
        evidence.kept_sentences(out / rows(out)[1]["run"], f"test.{n}.txt") for n in ("sources", "hypotheses")
    )
    samples = re.findall(r'source</th><td dir="auto">(.*?)<.*?>pn</th><td dir="auto">(.*?)<', page, re.DOTALL)
    assert len(samples) == 5 and {tuple(map(html.unescape, pair)) for pair in samples} <= {
        *zip(source, translation, strict=True)
    }
    assert page.index('<table class="results">') < page.index("<img")
    assert set(re.findall(r'(?:src|href)="(.{14})', page)) == {"data:image/png"}
    for ending, start in {"pdf": b"%PDF", "png": b"\x89PNG"}.items():
        files = list(out.glob(f"report/*.{ending}"))
        names = {path.stem.split("-")[-1] for path in files}
        assert names == {"curves", "fluctuations", "tid", "layers", "spectrum", "optimization_lr"}
        assert all(path.read_bytes().startswith(start) for path in files) and len(files) == page.count("<img")


def test_a_runs_folder_is_used_though_a_copy_of_its_row_comes_first(out, tmp_path):
    copy = Path(shutil.copy(out / "runs.csv", tmp_path))
    assert [row.history.folder for row in collect([copy, out])] == [out / row["run"] for row in rows(out)]


def test_unfinished_older_and_repeated_runs(out, tmp_path):
    ln, pn = (shutil.copytree(out / row["run"], tmp_path / row["run"]) for row in rows(out)[:2])
    for name in ("diagnostics.csv", *evidence.SENTENCE_FILES):  # as a release without them left it
        (ln / name).unlink()
    result = json.loads((pn / "result.json").read_text())
    result["row"] = {key: value for key, value in result["row"].items() if key not in ("valid", "test")}
    result["row"]["status"] = "unfinished"
    (pn / "result.json").write_text(json.dumps(result))
    for name in ("diagnostics.csv", "train.log"):
        (pn / name).write_bytes((pn / name).read_bytes()[:-1234])
    assert powernorm("report", tmp_path, ln, "--out", tmp_path / "paper") == 0
    page = (tmp_path / "paper" / "report.html").read_text()
    assert "2 runs" in page and "1 of 1 unfinished" in page and page.count("<img") == 1
    assert powernorm("report", tmp_path / "paper") == 1
