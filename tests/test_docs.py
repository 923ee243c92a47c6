import dataclasses
import re
import runpy
from pathlib import Path

import pytest
from drivers import TRANSLATION, train

from powernorm_fairseq.diagnostics import log_file
from powernorm_fairseq.models.config import TranslationConfig
from powernorm_fairseq.models.placements import PLACEMENTS
from powernorm_fairseq.norms.registry import NORMS, all_options

ROOT = Path(__file__).parents[1]
TABLES = runpy.run_path(str(ROOT / "docs" / "tables.py"))


@pytest.mark.parametrize("path", TABLES["PAGES"], ids=lambda path: str(path.relative_to(ROOT)))
def test_tables_are_those_of_the_csv_files_and_links_lead_somewhere(path):
    page = path.read_text(encoding="utf-8")
    assert TABLES["filled"](page) == page, "run python docs/tables.py"
    assert not re.search(r"-->\s*<!-- end", page), "a table has no rows"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page):
        linked = path.parent / target if target else path
        assert linked.exists()
        headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in (re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)


def test_every_norm_flag_and_placement_is_documented():
    commands, norms = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("fairseq.md", "norms.md"))
    flags = ["--" + f.name.replace("_", "-") for f in dataclasses.fields(TranslationConfig) if "norm" in f.name]
    assert [flag for flag in flags if f"`{flag}" not in commands] == []
    assert [name for name in (*NORMS, *all_options(), *PLACEMENTS) if f"`{name}`" not in norms] == []


def test_every_recorded_measure_is_documented(pairs, tmp_path):
    train(pairs, f"{TRANSLATION} --diagnostics --diagnostics-interval 1 --save-dir {tmp_path}", updates=1)
    recorded = {record.measure for record in log_file.read(tmp_path / log_file.NAME)}
    page = (ROOT / "docs" / "diagnostics.md").read_text(encoding="utf-8")
    documented = {name for line in page.splitlines() for name in re.findall(r"`(\w+)`", line.partition(" | ")[0])}
    documented |= {name.replace("input_", "output_") for name in documented}
    assert len(recorded) > 20 and recorded <= documented


def test_a_question_pairs_the_seeds_that_its_norms_share_on_the_unchanged_recipe():
    rows = TABLES["runs"]("ptb scale=cpu .*autocast=bf16")
    pn, ln = ([row.test for row in rows if row.norm == n and row.seed <= 5 and not row.settings] for n in ("pn", "ln"))
    line = TABLES["answers"]("lead")[0]
    assert (line.norm, line.margin, line.difference.pairs) == ("pn", 1, 5)
    assert line.difference.mean == pytest.approx((sum(pn) - sum(ln)) / 5)


def test_a_contrast_that_other_hardware_repeats_counts_once():
    repeated = TABLES["runs"](r"ptb scale=cpu norms=(ln|pn) \S+ \S+ model.autocast")
    assert len({(row.norm, row.hardware) for row in repeated}) == 4
    asked = [(line.seeds[0].recipe, line.norm, line.baseline[0].norm) for line in TABLES["answers"]("lead")]
    assert asked.count(("ptb", "pn", "ln")) == 1
