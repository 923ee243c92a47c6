"""A stored model is reused only while the same settings would give it again.

If one of these fails, training or scoring has changed. Either undo that, or raise the revision that it belongs to
(the norm's own `revision`, or one of those imported here), and put both the new revision and the new number here.
"""

import shlex

import pytest
from drivers import make_trainer, planned

from powernorm_fairseq.data_prep import pipeline
from powernorm_fairseq.experiments.planning import identity
from powernorm_fairseq.norms import NORMS
from powernorm_fairseq.results.metrics import METRICS

# Each norm's revision, and its validation loss after twelve updates.
LOSSES = {
    "ln": (1, 6.096),
    "ln_simple": (1, 6.095),
    "rms": (1, 6.112),
    "bn": (1, 5.979),
    "rbn": (1, 5.977),
    "pn_v": (1, 6.101),
    "pn": (1, 6.1),
    "none": (1, 6.178),
    "layer_scale": (1, 6.114),
    "scalenorm": (1, 6.111),
    "dyt": (1, 6.095),
    "un": (1, 6.127),
}


def loss_after_training(data, norm):
    keys = [f"raw={data}", "scale=smoke", f"norms={norm}", "model.autocast=off", "model.diagnostics=false"]
    (run,) = planned("translation", *keys, "common.cpu=true", "lr_scheduler.warmup_updates=4", "optimization.lr=0.002")
    trainer, batches = make_trainer(data, shlex.join(run.train_command()[4:]))
    for number in range(12):
        trainer.train_step([batches[number % len(batches)]])
    return trainer.valid_step(batches[0])["loss"]


@pytest.mark.parametrize("norm", NORMS)
def test_training_gives_what_it_gave_at_this_revision(pairs, norm):
    revision, loss = LOSSES[norm]
    assert (pipeline.REVISION, identity.TRAINING_REVISION, getattr(NORMS[norm], "revision", 1)) == (2, 1, revision)
    assert loss_after_training(pairs, norm) == pytest.approx(loss, abs=0.003)


def test_scoring_gives_what_it_gave_at_this_revision(pairs):
    data = planned("translation", f"raw={pairs}", "scale=smoke")[0].data
    lines = data.references("test").read_text().splitlines()
    output = "".join(f"H-{n}\t-1\t▁{'▁'.join(line.split()[:-1])}-x.\n" for n, line in enumerate(lines))
    scores = [
        METRICS[name].compute(output, data, "test").value
        for name in ("tokenized_bleu", "sacrebleu", "compound_split_bleu")
    ]
    assert (identity.SCORING_REVISION, scores) == (1, [81.42, 80.56, 82.31])
