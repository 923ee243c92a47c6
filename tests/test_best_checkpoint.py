"""Which checkpoints a run is scored by, and when it stops."""

import re
import shlex

import pytest
import torch
from drivers import LM, assert_same, fairseq, planned, powernorm, rows, run, saved_weights

from powernorm_fairseq.checkpoints import saved
from powernorm_fairseq.checkpoints.replay import Replay
from powernorm_fairseq.results.history import History

# By epochs, as the paper's recipe goes. On so little text, the model soon overfits.
OVERFITS = ["scale=smoke", "norms=ln", "report=false", "model.autocast=off", "model.dropout=0"]
OVERFITS += [
    "lr_scheduler._name=fixed",
    "optimization.lr=0.01",
    "optimization.max_update=0",
    "optimization.max_epoch=60",
]
OVERFITS += ["checkpoint.save_interval_updates=0", "checkpoint.keep_interval_updates=-1", "checkpoint.patience=4"]
OVERFITS += ["checkpoint.save_interval=1", "dataset.validate_interval=1", "checkpoint.keep_last_epochs=3"]


def validations(folder):
    return History(folder).curve("valid_loss", "valid_num_updates")


@pytest.fixture(scope="module")
def patient(text, tmp_path_factory):
    out = tmp_path_factory.mktemp("patient")
    assert powernorm("run", "lm", f"raw={text}", f"out={out}", *OVERFITS) == 0
    return out


def test_a_run_stops_by_patience_and_is_scored_at_its_best(patient):
    (row,) = rows(patient)
    losses = validations(patient / row["run"])
    best = min(losses, key=losses.get)
    assert [int(row["best_update"]), int(row["updates"])] == [best, list(losses)[list(losses).index(best) + 4]]
    assert float(row["valid"]) <= 2 ** losses[best] * 1.001 < 2 ** losses[int(row["updates"])]
    epoch = list(losses).index(best) + 1
    names = ", ".join(f"checkpoint({n}|_best).pt" for n in range(epoch - 2, epoch + 1))
    assert re.search(f"Averaged {names} into", (patient / row["run"] / "train.log").read_text())


@pytest.mark.parametrize("since_best", [2, 4])
def test_patience_is_counted_across_a_resume(patient, text, tmp_path, since_best):
    (row,) = rows(patient)
    epoch = len(validations(patient / row["run"])) - 4 + since_best
    (planned_run,) = planned("lm", f"raw={text}", f"out={tmp_path}", *OVERFITS)
    run([*planned_run.train_command(), "--max-epoch", str(epoch)])
    assert powernorm("run", "lm", f"raw={text}", f"out={tmp_path}", *OVERFITS) == 0
    assert [rows(tmp_path)[0][column] for column in ("updates", "test")] == [row["updates"], row["test"]]


def test_the_best_is_taken_alone_if_the_average_validates_worse(text, tmp_path, capsys):
    fairseq("train", text, f"{LM} --norm ln --optimizer adam --lr 0.003 --max-epoch 3 --save-dir {tmp_path}")
    assert powernorm("average", tmp_path, "--best", "-o", tmp_path / "chosen.pt") == 0
    assert "alone validates better" in capsys.readouterr().out
    assert_same(saved_weights(tmp_path, "chosen.pt"), saved_weights(tmp_path))
    stored = torch.load(tmp_path / "checkpoint_last.pt")["extra_state"]["val_loss"]
    assert Replay(tmp_path / "chosen.pt", validation=True).validation_loss() == pytest.approx(stored, abs=0.002)


def test_a_labeller_is_scored_at_its_best_accuracy_though_its_loss_has_risen(tmp_path):
    for split in ("train", "valid", "test"):  # a fifth of the held-out tags defy the rule, so confidence costs loss
        tags = [("O", "B-LOC")[(n + (split != "train" and n % 5 == 0)) % 2] for n in range(400)]
        words = (f"{chr(97 + n % 20)} {tag}\n" + "\n" * (n % 3 == 2) for n, tag in enumerate(tags))
        (tmp_path / f"{split}.txt").write_text("".join(words))
    keys = ["scale=smoke", "norms=ln", "checkpoint.save_interval_updates=5", "checkpoint.keep_interval_updates=1"]
    assert powernorm("run", "conll2003", f"raw={tmp_path}", *keys, f"out={tmp_path / 'out'}", "report=false") == 0
    (row,) = rows(tmp_path / "out")
    folder, best = tmp_path / "out" / row["run"], int(row["best_update"])
    losses, accuracies = validations(folder), History(folder).curve("valid_accuracy", "valid_num_updates")
    assert accuracies[best] == max(accuracies.values()) and losses[best] > 1.2 * min(losses.values())
    scored = Replay(folder / "checkpoint_average.pt", validation=True)
    assert scored.validation_loss() == pytest.approx(-accuracies[best], abs=0.01)


def test_the_end_of_the_last_epoch_is_saved_and_scored(tmp_path):
    keys = ["raw=synthetic", "scale=smoke", "norms=ln", "data.train_lines=900", "optimization.max_epoch=2"]
    assert powernorm("run", "conll2003", *keys, f"out={tmp_path}", "report=false") == 0
    assert [rows(tmp_path)[0][column] for column in ("updates", "best_update")] == ["30", "30"]


def test_a_save_that_falls_on_an_epochs_end_is_validated_and_kept(text, tmp_path):
    flags = f"{LM} --batch-size 40 --max-tokens 9999 --required-batch-size-multiple 1 --max-update 7"
    flags += " --save-interval 1000 --validate-interval 1000 --save-interval-updates 1"
    assert "end of epoch 1" in fairseq("train", text, f"{flags} --save-dir {tmp_path}")
    assert [each.updates for each in saved.intact(tmp_path) if each.loss < 100] == list(range(1, 8))


def test_a_best_checkpoint_that_a_kill_cut_short_is_made_again(text, tmp_path):
    fairseq("train", text, f"{LM} --max-epoch 2 --save-dir {tmp_path}")
    whole = (tmp_path / saved.BEST).read_bytes()
    (tmp_path / saved.BEST).write_bytes(whole[:999])
    saved.restore(tmp_path, saved.intact(tmp_path))
    assert (tmp_path / saved.BEST).read_bytes() == whole


def test_training_that_ends_unsaved_is_not_scored(text, tmp_path, capsys):
    keys = [
        "scale=smoke",
        "norms=ln",
        "report=false",
        "optimization.stop_min_lr=0.002",
        "lr_scheduler.warmup_updates=0",
    ]
    keys += ["checkpoint.save_interval_updates=25"]
    assert powernorm("run", "lm", f"raw={text}", f"out={tmp_path}", *keys) == 1
    assert "without saving its last checkpoint" in capsys.readouterr().err


def test_the_papers_recipe_keeps_the_checkpoints_that_lead_up_to_any_best(pairs):
    (planned_run,) = planned("translation", f"raw={pairs}", "scale=paper", "norms=ln")
    assert "--keep-last-epochs 10 " in shlex.join(planned_run.train_command())
    assert planned_run.average_command()[-3:] == ["--best", "--last", "5"]
