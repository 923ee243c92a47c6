"""Hook the one task object that a model is built for, so that fairseq's own tasks and criterions give right results."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from fairseq import metrics, search
from fairseq.optim.amp_optimizer import AMPOptimizer
from torch import nn

from ..models.config import run_setting
from ..norms import BatchAxisNorm, RegularizedBatchNorm
from ..norms.updates import NormUpdates, call_after
from .beam_search import TwoStageBeamSearch

logger = logging.getLogger(__name__)

# With these, processes do not share one set of weights and one update, which running state is pooled over.
UNSUPPORTED = {
    "--ddp-backend fully_sharded": ("distributed_training.ddp_backend", "fully_sharded"),
    "--ddp-backend slowmo": ("distributed_training.ddp_backend", "slowmo"),
    "--use-bmuf": ("optimization.use_bmuf", True),
    "--pipeline-model-parallel": ("distributed_training.pipeline_model_parallel", True),
    "--tpu": ("common.tpu", True),
}


def hook_task(task: Any, model: nn.Module, cfg: Any) -> None:
    _refuse_unsupported(model, cfg)
    _fit_context(task, model)
    if not hasattr(task, "update_hook"):  # an ensemble builds several models for one task
        task.update_hook = UpdateHook(task)
        task.get_batch_iterator = _keeping_last_batch(task.get_batch_iterator)
        task.build_generator = _with_faster_search(task.build_generator)


class UpdateHook:
    """Tells the norms each batch's loss scale, and commits their state after each successful update."""

    def __init__(self, task: Any) -> None:
        self.stock_train_step, self.stock_optimizer_step = task.train_step, task.optimizer_step
        task.train_step, task.optimizer_step = self.train_step, self.optimizer_step
        self.model = self.optimizer = None
        self.updates: NormUpdates | None = None

    def train_step(
        self, sample: Any, model: Any, criterion: Any, optimizer: Any, update_num: int, ignore_grad: bool = False,
        **options: Any,
    ) -> Any:  # fmt: skip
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
        self.updates.loss_scale.fill_(0 if ignore_grad else _loss_scale(optimizer))
        return self.stock_train_step(sample, model, criterion, optimizer, update_num, ignore_grad, **options)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        scale = _loss_scale(optimizer)
        self.stock_optimizer_step(optimizer, model=model, update_num=update_num)
        # --amp comes here after an overflow too. It then skips the step and lowers the scale.
        if self.updates is not None and _loss_scale(optimizer) >= scale:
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


def _refuse_unsupported(model: nn.Module, cfg: Any) -> None:
    if any(isinstance(module, BatchAxisNorm) for module in model.modules()):
        for flag, (key, value) in UNSUPPORTED.items():
            if run_setting(cfg, key) == value:
                raise ValueError(f"{flag} is not supported with a batch-axis norm: its running state would be wrong.")


def _fit_context(task: Any, model: Any) -> None:
    """`fairseq-eval-lm` cuts text into 1,024-token samples unless told otherwise, then skips those too long: all."""
    args = getattr(task, "args", None)
    if hasattr(args, "tokens_per_sample") and isinstance(model.max_positions(), int):
        limit = model.max_positions() - bool(args.add_bos_token)
        if args.tokens_per_sample > limit:
            logger.info(f"using --tokens-per-sample {limit}, the longest that this model takes")
            args.tokens_per_sample = limit


def _keeping_last_batch(get_batch_iterator: Callable[..., Any]) -> Callable[..., Any]:
    """Since December 2022, fairseq drops the last batch unless its size is a multiple of 8. Put it back."""

    def get_whole_iterator(dataset: Any, *arguments: Any, **options: Any) -> Any:
        if "batch_by_size" not in vars(dataset):
            dataset.batch_by_size = _WholeBatches(dataset.batch_by_size)
        return get_batch_iterator(dataset, *arguments, **options)

    return get_whole_iterator


class _WholeBatches:
    """A class, not a closure, because data-loading workers may be sent the dataset by pickle."""

    def __init__(self, batch_by_size: Callable[..., Any]) -> None:
        self.batch_by_size = batch_by_size

    def __call__(self, indices: Any, **limits: Any) -> list[Any]:
        batches = list(self.batch_by_size(indices, **limits))
        batched = sum(map(len, batches))
        return batches + [np.asarray(indices[batched:])] if batched < len(indices) else batches


def _with_faster_search(build_generator: Callable[..., Any]) -> Callable[..., Any]:
    def build(*arguments: Any, **options: Any) -> Any:
        generator = build_generator(*arguments, **options)
        if type(getattr(generator, "search", None)) is search.BeamSearch:
            generator.search = TwoStageBeamSearch(generator.tgt_dict)
        return generator

    return build
