"""What users have stored must open in every later release. A failure here calls for a migration, not a new literal."""

import json

import pytest

from powernorm_fairseq.data_prep.prepared import Prepared
from powernorm_fairseq.errors import UserError
from powernorm_fairseq.experiments.planning import recipe
from powernorm_fairseq.experiments.planning.identity import identity
from powernorm_fairseq.norms import build_norm
from powernorm_fairseq.results import records

STATE = {
    "bn": "is_bn_groups0 running_mean running_var",
    "rbn": "is_rbn_groups0 running_mean running_var",
    "pn_v": "is_pn_v_groups1 running_power",
    "pn": "is_pn_groups1 running_power nu",
}


@pytest.mark.parametrize("name", STATE)
def test_checkpoint_keys(name):
    assert set(build_norm(name, 4).state_dict()) == {"weight", "bias", "updates", *STATE[name].split()}


def test_a_format_1_corpus_and_the_name_of_a_run_on_it(tmp_path):
    (tmp_path / "corpus.json").write_text(
        '{"format": 1, "label": "ptb", "languages": [], "metrics": ["perplexity"], "subwords": null,'
        ' "fingerprint": "0123456789", "dropped": 0, "joined_dictionary": true}'
    )
    names = {"task": "language_modeling", "model": "transformer_lm_pn", "criterion": "cross_entropy"}
    names |= {"optimizer": "adam", "lr_scheduler": "fixed"}
    settings = {f"{group}._name": name for group, name in names.items()}
    settings |= {"common.user_dir": str(recipe.PACKAGE), "common.seed": 2, "model.placement": "pre"}
    assert identity(settings, Prepared.load(tmp_path)) == "7771f89f03"


def test_results_of_format_1_are_read_and_newer_ones_refused(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps({"format": 1, "row": {"status": "ok"}, "settings": {}}))
    assert records.read_result(tmp_path) == {"status": "ok"}
    (tmp_path / "result.json").write_text(json.dumps({"format": records.FORMAT + 1, "row": {}}))
    with pytest.raises(UserError, match="newer release"):
        records.read_result(tmp_path)
