"""Build a checkpoint's model, and run it on its own data again without training it."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from fairseq import checkpoint_utils, metrics, utils

from ..errors import UserError
from . import saved

NO_LAYER_DROP: dict[str, Any] = dict.fromkeys(["layerdrop", "encoder_layerdrop", "decoder_layerdrop"], 0.0)


class Loaded(NamedTuple):
    model: Any  # in float32, and on the GPU if there is one
    cfg: Any
    task: Any


def load_model(path: Path, data: Path | None, overrides: dict[str, Any]) -> Loaded:
    saved.read(path)  # to name the fault, if it is no checkpoint
    with _faults_named(path):
        overrides = overrides | ({"data": str(data)} if data else {})
        (model,), cfg, task = checkpoint_utils.load_model_ensemble_and_task([str(path)], overrides)
    return Loaded(model.float().to("cuda" if torch.cuda.is_available() else "cpu"), cfg, task)


@contextlib.contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise UserError(f"The data that {path} was trained on is needed ({error}): pass --data DIR.") from None
    except (KeyError, ValueError, RuntimeError, AssertionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{path} cannot be loaded; does it need --user-dir, or other --data? {cause}") from None


class Replay:
    """The batches are on the model's device."""

    def __init__(
        self, path: Path, data: Path | None = None, split: str | None = None, validation: bool = False
    ) -> None:
        self.model, self.cfg, self.task = load_model(path, data, NO_LAYER_DROP)
        subsets, self.gpu = self.cfg.dataset, torch.cuda.is_available()
        self.split = split or (subsets.valid_subset.split(",")[0] if validation else subsets.train_subset)
        with _faults_named(path):
            self.task.load_dataset(self.split)

    def validation_loss(self) -> float:
        """The statistic by which training chose its best checkpoint, negated if higher is better."""
        criterion, choice = self.task.build_criterion(self.cfg.criterion), self.cfg.checkpoint
        with metrics.aggregate(new_root=True) as meters:
            for sample in self.batches(None, self.cfg.dataset.max_tokens_valid):
                self.task.reduce_metrics([self.task.valid_step(sample, self.model, criterion)[2]], criterion)
        value = float(meters.get_smoothed_values()[choice.best_checkpoint_metric])
        return -value if choice.maximize_best_checkpoint_metric else value

    def batches(self, count: int | None, tokens: int | None = None) -> Iterator[dict[str, Any]]:
        """In random order, made as in training. `tokens` replaces training's limits on a batch's size."""
        limit = tokens or self.cfg.dataset.max_tokens
        self.task.dataset_to_epoch_iter.clear()
        iterator = self.task.get_batch_iterator(
            self.task.dataset(self.split),
            max_tokens=limit,
            max_sentences=None if tokens else self.cfg.dataset.batch_size,
            max_positions=utils.resolve_max_positions(self.task.max_positions(), self.model.max_positions(), limit),
            ignore_invalid_inputs=True,
        )
        for sample in itertools.islice(iterator.next_epoch_itr(shuffle=True), count):
            yield utils.move_to_cuda(sample) if self.gpu else sample
