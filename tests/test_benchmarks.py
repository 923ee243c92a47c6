"""That the benchmark compares like with like. Its timings are not tested."""

import shlex

import pytest
from drivers import build

from powernorm_fairseq.benchmarks import contenders, layers, suite


@pytest.mark.parametrize("corpus", ["iwslt14", "ptb"])
def test_the_peer_is_the_same_model_in_stock_fairseq(tmp_path, corpus):
    run = contenders.planned(corpus, ["raw=synthetic", "scale=cpu", "norms=ln", f"out={tmp_path}"])
    ours, theirs = run.train_command()[4:], contenders.stock(run.train_command())[2:]
    (_, _, model), (cfg, _, stock) = (build(run.data.folder, shlex.join(flags)) for flags in (ours, theirs))
    assert type(stock).__module__.startswith("fairseq.") and cfg.optimizer._name == "adam"
    stock.load_state_dict(model.state_dict())


def test_a_second_run_replaces_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "SIZES", [(8, 8)])
    counts = []
    for _ in range(2):
        suite.run_benchmarks(["norms"], {"iwslt14": None, "ptb": None, "wmt14": None}, tmp_path, tmp_path)
        counts.append(len(suite.read_records(next(tmp_path.glob("bench_*.csv")))))
    assert counts == [8, 8]
