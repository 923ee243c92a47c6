"""Tie the norms' running state, and the diagnostics, to the updates of fairseq's trainer."""

import contextlib
from collections.abc import Callable
from typing import Any

from fairseq import metrics
from fairseq.optim.amp_optimizer import AMPOptimizer

from .. import hardware
from ..diagnostics.recorder import Recorder
from ..models.base import NormComparisonModel
from ..models.config import run_setting
from ..norms.updates import NormUpdates
from . import compat
from .cuda_graphs import GraphedLoss


class UpdateHook:
    """Tells the norms each batch's loss scale, and commits their state after each successful update."""

    def __init__(self, task: Any) -> None:
        self.stock_train_step, self.stock_optimizer_step = task.train_step, task.optimizer_step
        task.train_step, task.optimizer_step = self.train_step, self.optimizer_step
        self.model = self.optimizer = None
        self.updates: NormUpdates | None = None
        self.recorder: Recorder | None = None
        self.graphs: GraphedLoss | None = None  # the criterion sets this, if it replays batches

    def train_step(
        self,
        sample: Any,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
        **options: Any,
    ) -> Any:
        # Only now is the model on its device, and is there an optimizer.
        if self.updates is None or model is not self.model:
            hardware.tune_process()
            self.model, self.optimizer, self.updates, self.graphs = model, None, NormUpdates(model), None
        if optimizer is not self.optimizer:
            self.optimizer = optimizer
            if getattr(model, "trains_in_bf16", False) and getattr(optimizer, "scaler", None) is not None:
                raise ValueError("--autocast bf16 cannot be combined with --fp16 or --amp: choose one precision.")
            compat.mend_optimizer(optimizer)
            compat.wrap(optimizer, "zero_grad", self._zero_grad)
            self._start_recording(model, optimizer, update_num)
        loss_scale = 0 if ignore_grad else _loss_scale(optimizer)
        self.updates.loss_scale.fill_(loss_scale)
        with self.recorder.batch(update_num + 1, loss_scale) if self.recorder else contextlib.nullcontext():
            return self.stock_train_step(sample, model, criterion, optimizer, update_num, ignore_grad, **options)

    def _start_recording(self, wrapped: Any, optimizer: Any, update_num: int) -> None:
        model: Any = next((module for module in wrapped.modules() if isinstance(module, NormComparisonModel)), None)
        first_process = model and run_setting(model.options, "distributed_training.distributed_rank", 0) == 0
        if first_process and model.options.diagnostics:
            self.recorder = Recorder(model, optimizer, update_num)

    def _zero_grad(self, zero_grad: Callable[[], None]) -> None:
        """An fp16 overflow or an out-of-memory skip never reaches optimizer_step, but it does come here."""
        zero_grad()
        for follower in (self.updates, self.recorder):
            if follower:
                follower.discard()

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        scale = _loss_scale(optimizer)
        self.stock_optimizer_step(optimizer, model=model, update_num=update_num)
        # --amp comes here after an overflow too. It then skips the step and lowers the scale.
        if self.updates is not None and _loss_scale(optimizer) >= scale:
            if self.recorder:
                self.recorder.commit(update_num + 1)
            self.updates.pool()
            for norm, penalty in self.updates.penalties().items():
                metrics.log_scalar(f"{norm}_penalty", penalty, priority=150, round=4)
            (self.graphs or self.updates).commit()


def hook_of(task: Any) -> UpdateHook | None:
    """None unless one of our models has been built for the task."""
    return vars(task).get("update_hook")


def _loss_scale(optimizer: Any) -> float:
    if isinstance(optimizer, AMPOptimizer):
        return optimizer.scaler.get_scale()
    scaler = getattr(optimizer, "scaler", None)
    return 1.0 if scaler is None else scaler.loss_scale
