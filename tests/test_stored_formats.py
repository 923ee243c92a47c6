"""What users have stored must open in every later release. A failure here calls for a migration, not a new literal."""

import json
import shutil
from pathlib import Path

import pytest
from drivers import fairseq, powernorm, rows

from powernorm_fairseq.data_prep.prepared import Prepared
from powernorm_fairseq.errors import UserError
from powernorm_fairseq.norms import build_norm
from powernorm_fairseq.results.metrics import sentences
from powernorm_fairseq.results.result import Result

STATE = {
    "bn": "is_bn_groups0 running_mean running_var",
    "rbn": "is_rbn_groups0 running_mean running_var",
    "pn_v": "is_pn_v_groups1 running_power",
    "pn": "is_pn_groups1 running_power nu",
    "un": "is_un_groups0 running_power nu past_power past_h",
}


@pytest.mark.parametrize("name", STATE)
def test_checkpoint_keys(name):
    assert set(build_norm(name, 4).state_dict()) == {"weight", "bias", "updates", *STATE[name].split()}


def test_a_format_1_corpus(tmp_path):
    (tmp_path / "corpus.json").write_text(
        '{"format": 1, "label": "ptb", "languages": [], "metrics": ["perplexity"], "subwords": null,'
        ' "fingerprint": "0123456789", "dropped": 0, "joined_dictionary": true}'
    )
    assert Prepared.load(tmp_path) == Prepared(tmp_path, "ptb", (), ("perplexity",), None, "0123456789")


ROW = {"corpus": "ptb", "recipe": "ptb", "scale": "cpu", "norm": "ln", "placement": "pre", "seed": 1, "test": 99.5}
ROW |= {"metric": "perplexity", "status": "ok", "precision": "fp32", "settings": "{}", "comparison": "c", "run": "r"}


def test_results_of_format_1_are_read_and_newer_ones_refused(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps({"format": 1, "row": ROW, "settings": {}}))
    assert ROW.items() <= Result.load(tmp_path).cells().items()
    (tmp_path / "result.json").write_text(json.dumps({"format": 2, "row": {}}))
    with pytest.raises(UserError, match="newer release"):
        Result.load(tmp_path)


FORMAT_1 = Path(__file__).with_name("format_1")  # made by `powernorm run` at commit ae06e4f, on the built-in data


def test_a_run_of_format_1_decodes_as_it_did():
    (folder,) = FORMAT_1.glob("pn-*")
    output = fairseq("generate", FORMAT_1 / "data", f"--path {folder}/checkpoint_average.pt --beam 2 --max-len-b 30")
    translations = sentences(output, "H", Prepared.load(FORMAT_1 / "data"), "test")
    assert translations == (folder / "test.hypotheses.txt").read_text().splitlines()


def test_it_is_reported_beside_new_runs_and_keeps_its_row(pairs, tmp_path):
    out = shutil.copytree(FORMAT_1, tmp_path / "out")
    (before,) = rows(out)
    assert powernorm("run", "translation", f"raw={pairs}", f"out={out}", "scale=smoke", "norms=pn") == 0
    assert before.items() <= rows(out)[0].items() and len(rows(out)) == 2
    page = (out / "report.html").read_text()
    assert "[raw=text, an earlier release]" in page and page.count("<h3>Training-inference discrepancy") == 2
