"""Tie the running state of a model's batch-axis norms to the steps of a training loop that is not fairseq's."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from .batch_axis import BatchAxisNorm, computes_in_fp16
from .updates import NormUpdates

UNSEEN_STEPS = 20  # so many gradients may be thrown away in a row before the weights are looked at


def attach(model: nn.Module, optimizer: Optimizer | None = None, scaler: Any = None) -> None:
    """Commit running state once per successful optimizer step, pooled over batches and processes.

    Any other optimizer of the model's parameters counts too. Call this after moving the model to its device, and
    pass the `GradScaler` if there is one.
    """
    attachment = _Attachment(model, optimizer)
    if scaler is not None:
        scale, loss_scale = scaler.scale, attachment.loss_scale

        def scale_and_tell(outputs: Any) -> Any:
            loss_scale.copy_(scale(torch.ones_like(loss_scale)))
            return scale(outputs)

        scaler.scale = scale_and_tell


def attach_unasked(model: nn.Module, layer: BatchAxisNorm, x: Tensor) -> None:
    """For a model that someone else's loop trains. Such a loop may scale the loss, and does not tell by how much."""
    if layer.owner is None:
        _Attachment(model, None).unasked = True
    if getattr(layer.owner, "unasked", False) and computes_in_fp16(x):
        raise RuntimeError(
            "Under fp16 the norms must know the loss scale: call attach(model, scaler=scaler), or train in bf16. "
            "A Trainer's scaler is trainer.accelerator.scaler."
        )


class _Attachment(NormUpdates):
    """Only the layers keep it alive, so its hooks end with them, or when they are attached anew."""

    unasked = False

    def __init__(self, model: nn.Module, optimizer: Optimizer | None) -> None:
        super().__init__(model)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.parameters = weakref.WeakValueDictionary({id(parameter): parameter for parameter in model.parameters()})
        self.optimizer = weakref.ref(optimizer) if optimizer else lambda: None
        # A frozen layer has no gradient of its own to follow.
        self.accumulated = [
            _Accumulated(n, n.weight if n.weight.requires_grad else trained[0]) for n in self.layers if trained
        ]
        after_step = weakref.WeakMethod(self._after_step)
        hook = register_optimizer_step_post_hook(lambda stepped, *_: (call := after_step()) and call(stepped))
        weakref.finalize(self, hook.remove)

    def _after_step(self, optimizer: Optimizer) -> None:
        stepped = (parameter for group in optimizer.param_groups for parameter in group["params"])
        concerned = optimizer is self.optimizer() or any(id(parameter) in self.parameters for parameter in stepped)
        # A fused optimizer is stepped even after an overflow, and told of it through `found_inf`.
        if concerned and not getattr(optimizer, "found_inf", False):
            for accumulated in self.accumulated:
                accumulated.hand_over()
            self.pool()
            self.commit()


class _Accumulated:
    """A layer's records of finished backward passes. They last as long as a parameter's gradient does.

    So it makes no difference how that is thrown away: by the optimizer, by the model or by hand.
    """

    def __init__(self, layer: BatchAxisNorm, witness: Tensor) -> None:
        self.layer, self.witness = layer, witness
        self.records: Tensor | None = None  # as the layer's `pending`
        self.version = 0  # of the gradient, when the last record was added
        self.thrown_away, self.weights_then = 0, witness  # since the last step
        before_adding = weakref.WeakMethod(self._before_gradient_is_added)
        hook = witness.register_hook(lambda _: (call := before_adding()) and call())
        weakref.finalize(self, hook.remove)

    def hand_over(self) -> None:
        self._forget_if_thrown_away()
        self.thrown_away = 0
        if self.records is not None:
            self.layer.pending += self.records
            self.records = None

    def _before_gradient_is_added(self) -> None:
        self._forget_if_thrown_away()
        torch.autograd.Variable._execution_engine.queue_callback(self._after_backward)

    def _after_backward(self) -> None:
        if (gradient := self.witness.grad) is not None:
            pending = self.layer.pending
            self.records = pending.clone() if self.records is None else self.records + pending
            self.version = gradient._version
            pending.zero_()

    def _forget_if_thrown_away(self) -> None:
        gradient = self.witness.grad
        if self.records is not None and (
            gradient is None or (gradient._version != self.version and not gradient.any())
        ):
            self.records = None
            self._refuse_unseen_steps()

    def _refuse_unseen_steps(self) -> None:
        self.thrown_away += 1
        if self.thrown_away == 1:
            self.weights_then = self.witness.detach().clone()
        elif self.thrown_away % UNSEEN_STEPS == 0 and not self.witness.equal(self.weights_then):
            raise RuntimeError(
                "The weights change, but no PyTorch optimizer of the model's own parameters steps. The norms' running "
                "statistics follow those steps, so they would never move. DeepSpeed and FSDP are not supported."
            )
