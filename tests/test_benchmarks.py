"""That the benchmark compares like with like. Its timings are not tested."""

import shlex

import pytest
import torch
from drivers import build, saved_weights

from powernorm_fairseq.benchmarks import contenders, decoding, layers, suite, training


@pytest.mark.parametrize("corpus", ["iwslt14", "ptb"])
def test_the_peer_is_the_same_model_in_stock_fairseq(tmp_path, corpus):
    run = contenders.planned(corpus, ["raw=synthetic", "scale=cpu", "norms=ln", f"out={tmp_path}"])
    ours, theirs = run.train_command()[4:], contenders.stock(run.train_command())[2:]
    (_, _, model), (cfg, _, stock) = (build(run.data.folder, shlex.join(flags)) for flags in (ours, theirs))
    assert type(stock).__module__.startswith("fairseq.") and cfg.optimizer._name == "adam"
    stock.load_state_dict(model.state_dict())


def test_the_peer_decodes_with_our_weights(tmp_path):
    run = contenders.planned("ptb", ["raw=synthetic", "scale=smoke", "norms=ln", f"out={tmp_path}"])
    ours = decoding._saved(run, tmp_path / "ours")
    decoding._saved(run, tmp_path / "stock", stock_copy_of=ours)
    theirs = saved_weights(tmp_path / "stock")
    assert all(torch.equal(value, theirs[key]) for key, value in saved_weights(tmp_path / "ours").items())


def test_the_rates_of_the_tuned_peer_are_found_in_its_log(tmp_path):
    run = contenders.planned("ptb", ["raw=synthetic", "scale=smoke", "common.log_interval=1", f"out={tmp_path}"])
    command = ["powernorm.benchmarks.tuned_stock", *contenders.stock(run.train_command())[1:], "--disable-validation"]
    assert len(training._train(command, untimed=1, timed=2, gpu=False).values) == 2


def test_a_second_run_replaces_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "SIZES", [(8, 8)])
    counts = []
    for _ in range(2):
        suite.run_benchmarks(["norms"], {"iwslt14": None, "ptb": None, "wmt14": None}, tmp_path, tmp_path)
        counts.append(len(suite.read_records(next(tmp_path.glob("bench_*.csv")))))
    assert counts == [8, 8]
