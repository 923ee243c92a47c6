"""Tie the norms' running state, and the diagnostics, to the updates of fairseq's trainer."""

import contextlib
from typing import Any

from fairseq import metrics
from fairseq.optim.amp_optimizer import AMPOptimizer

from ..diagnostics.recorder import Recorder
from ..models.base import NormComparisonModel
from ..models.config import run_setting
from ..norms import RegularizedBatchNorm
from ..norms.updates import NormUpdates, call_after


class UpdateHook:
    """Tells the norms each batch's loss scale, and commits their state after each successful update."""

    def __init__(self, task: Any) -> None:
        self.stock_train_step, self.stock_optimizer_step = task.train_step, task.optimizer_step
        task.train_step, task.optimizer_step = self.train_step, self.optimizer_step
        self.model = self.optimizer = None
        self.updates: NormUpdates | None = None
        self.recorder: Recorder | None = None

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
            self.model, self.optimizer, self.updates = model, None, NormUpdates(model)
        if optimizer is not self.optimizer:
            self.optimizer = optimizer
            if getattr(model, "trains_in_bf16", False) and getattr(optimizer, "scaler", None) is not None:
                raise ValueError("--autocast bf16 cannot be combined with --fp16 or --amp: choose one precision.")
            # An fp16 overflow or an out-of-memory skip never reaches optimizer_step.
            call_after(optimizer, "zero_grad", self.updates.discard)
            if isinstance(optimizer, AMPOptimizer):
                _unscale_once(optimizer)
            self._start_recording(model, optimizer, update_num)
        loss_scale = 0 if ignore_grad else _loss_scale(optimizer)
        self.updates.loss_scale.fill_(loss_scale)
        with self.recorder.batch(update_num + 1, loss_scale) if self.recorder else contextlib.nullcontext():
            return self.stock_train_step(sample, model, criterion, optimizer, update_num, ignore_grad, **options)

    def _start_recording(self, wrapped: Any, optimizer: Any, update_num: int) -> None:
        model: Any = next((module for module in wrapped.modules() if isinstance(module, NormComparisonModel)), None)
        first_process = model and run_setting(model.options, "distributed_training.distributed_rank", 0) == 0
        if first_process and getattr(model.options, "diagnostics", False):
            self.recorder = Recorder(model, optimizer, update_num)
            call_after(optimizer, "zero_grad", self.recorder.discard)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        scale = _loss_scale(optimizer)
        self.stock_optimizer_step(optimizer, model=model, update_num=update_num)
        # --amp comes here after an overflow too. It then skips the step and lowers the scale.
        if self.updates is not None and _loss_scale(optimizer) >= scale:
            if self.recorder:
                self.recorder.commit(update_num + 1)
            penalty = self.updates.commit()
            if any(isinstance(layer, RegularizedBatchNorm) for layer in self.updates.layers):
                metrics.log_scalar("rbn_penalty", penalty, priority=150, round=4)


def _loss_scale(optimizer: Any) -> float:
    if isinstance(optimizer, AMPOptimizer):
        return optimizer.scaler.get_scale()
    scaler = getattr(optimizer, "scaler", None)
    return 1.0 if scaler is None else scaler.loss_scale


def _unscale_once(optimizer: AMPOptimizer) -> None:
    """fairseq's --amp unscales through the inner optimizer and steps through the outer one. The scaler takes them
    for two, and divides the gradients by the loss scale twice."""

    def step() -> None:
        optimizer.scaler.step(optimizer.optimizer)
        optimizer.scaler.update()

    optimizer.step = step
