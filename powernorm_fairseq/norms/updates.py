"""Tie the running state of a model's batch-axis norms to its optimizer's updates."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .batch_axis import BatchAxisNorm
from .training_pass import PENALTY


class NormUpdates:
    """Takes over committing for all of a model's layers. Make it once the model is on its device."""

    def __init__(self, model: nn.Module) -> None:
        self.layers = [module for module in model.modules() if isinstance(module, BatchAxisNorm)]
        # What the loss is multiplied by; 0 for a dummy batch. Changed in place, so that a CUDA graph sees it.
        self.loss_scale = torch.ones((), device=next(model.parameters()).device)
        for layer in self.layers:
            layer.owner = self

    def commit(self) -> Tensor:
        """After a successful update, on every process. Returns the update's summed penalty."""
        if not self.layers:
            return torch.zeros(())
        pooled = torch.cat([layer.pending for layer in self.layers], dim=1)  # [rows, all layers' channels]
        if dist.is_initialized():
            dist.all_reduce(pooled)
            for layer, share in zip(self.layers, pooled.split([n.width for n in self.layers], dim=1), strict=True):
                layer.pending.copy_(share)
        self.commit_layers()
        return pooled[PENALTY].sum()

    def commit_layers(self) -> None:
        for layer in self.layers:
            layer.commit()

    def discard(self) -> None:
        """Whenever gradients are thrown away, so are the statistics of the passes that made them."""
        if self.layers:
            torch._foreach_zero_([layer.pending for layer in self.layers])


def attach(model: nn.Module, optimizer: torch.optim.Optimizer, scaler: Any = None) -> None:
    """Commit running state once per successful `optimizer.step()`, pooled over batches and processes.

    Call it after moving the model to its device. Pass the `GradScaler` if there is one.
    """
    updates = NormUpdates(model)

    def after_step(*_: Any) -> None:
        # A fused optimizer is stepped even after an overflow, and told of it through this attribute.
        if not getattr(optimizer, "found_inf", False):
            updates.commit()

    optimizer.register_step_post_hook(after_step)
    call_after(optimizer, "zero_grad", updates.discard)
    if scaler is not None:
        scale = scaler.scale

        def scale_and_tell(outputs: Any) -> Any:
            updates.loss_scale.copy_(scale(torch.ones_like(updates.loss_scale)))
            return scale(outputs)

        scaler.scale = scale_and_tell
        call_after(scaler, "update", updates.discard)


def call_after(target: object, method: str, action: Callable[[], None]) -> None:
    """Make this one object's `method` end by calling `action`."""
    original = getattr(target, method)

    @functools.wraps(original)
    def followed(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        action()
        return result

    setattr(target, method, followed)
