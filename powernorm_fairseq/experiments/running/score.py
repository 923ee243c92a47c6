"""Score a trained model on the validation and test sets."""

from typing import Any

from ...files import read_record, write_record
from ...results.evidence import keep_sentences
from ...results.metrics import METRICS, sentences
from ..planning.run import Run
from . import progress
from .process import Worker

RECORD = "scores.json"

Scores = dict[str, Any]  # columns of a result


def stored_scores(run: Run) -> Scores | None:
    record = read_record(run.score_folder / RECORD, "scores")
    return record["scores"] if record else None


def score(run: Run, worker: Worker) -> Scores:
    run.score_folder.mkdir(parents=True, exist_ok=True)
    scores: Scores = {}
    if run.reestimate:
        for stale in (run.scored_file, log := run.score_folder / "reestimate.log"):
            stale.unlink(missing_ok=True)
        worker.run([run.reestimate_command()], log)
    for split in run.splits:
        output = _evaluate(run, worker, split)
        for prefix, metric in zip(("", "second_"), run.data.metrics, strict=False):
            found = METRICS[metric].compute(output, run.data, split)
            if found.sentences and (split, prefix) == ("test", ""):
                keep_sentences(run.score_folder, *found.sentences, sentences(output, "S", run.data, split))
            scores |= {
                f"{prefix}metric": metric,
                f"{prefix}{split}": found.value,
                f"{prefix}signature": found.signature,
            }
    write_record(run.score_folder / RECORD, {"scores": scores})
    return scores


def _evaluate(run: Run, worker: Worker, split: str) -> str:
    log = run.score_folder / f"{split}.log"
    log.unlink(missing_ok=True)
    with progress.bar(f"{run.title}, scoring {split}", len(run.data.lengths(split))) as shown:
        return worker.run([run.evaluate_command(split)], log, lambda line: shown.update(line.startswith("T-")))
