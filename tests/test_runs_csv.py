"""What users do to runs.csv."""

import csv
from dataclasses import replace

import pytest
from drivers import powernorm

from powernorm_fairseq.results import runs_csv
from powernorm_fairseq.results.result import Result

NAMES = dict.fromkeys(["corpus", "recipe", "scale", "placement", "precision", "comparison"], "x")
FIRST = Result(**NAMES, norm="ln", seed=1, metric="perplexity", settings={}, run="a", status="ok", test=1.5)


def edited(path, edit, delimiter=","):
    runs_csv.add(path, [FIRST])
    rows = edit(*csv.reader(path.read_text().splitlines()))
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return rows


EDITS = {
    "blank headings": lambda header, row: [[*header, "", ""], [*row, "one", "two\r\nlines;  x"]],
    "repeated headings": lambda header, row: [[*header, "note", "note", "test"], [*row, "one", "two", "three"]],
    "cells without a heading": lambda header, row: [header, [*row, "one", "two"]],
    "retyped headings": lambda header, row: [[name.replace("_", " ").title() for name in header], row],
    "a column in front": lambda header, row: [["note", *header], ["one", *row]],
    "notes": lambda header, row: [
        ["My runs"],
        [],
        header,
        ["rerun", "soon"],
        row,
        [""] * 5,
        [*[""] * 8, "=AVERAGE(I2)"],
    ],
    "the columns of release 0.1": lambda header, row: [[*header[:-3], "note"], [*row[:-3], "one"]],
}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("edit", EDITS)
def test_nothing_that_a_user_adds_is_lost_or_in_the_way(tmp_path, edit, delimiter):
    path, second = tmp_path / "runs.csv", replace(FIRST, run="b", norm="pn", model_name="m")
    before = edited(path, EDITS[edit], delimiter)
    runs_csv.add(path, [second, FIRST])
    with path.open(newline="") as file:
        after = list(csv.reader(file))
    assert [row[: len(old)] for row, old in zip(after[:-1], before, strict=True)] == before
    assert runs_csv.read(path) == [FIRST, second]


def test_a_report_passes_over_notes(tmp_path):
    edited(tmp_path / "runs.csv", EDITS["notes"])
    assert powernorm("report", tmp_path) == 0 and "1 run." in (tmp_path / "report.html").read_text()


def test_a_failure_is_replaced_from_any_machine_but_a_score_only_from_its_own(tmp_path):
    steps = [replace(FIRST, status="failed", hardware="a"), *(replace(FIRST, hardware=name) for name in "bcb")]
    for result in steps:
        runs_csv.add(tmp_path / "runs.csv", [result])
    assert runs_csv.read(tmp_path / "runs.csv") == steps[1:3]
