"""Commit the running state of all of a model's batch-axis norms together, once for each update."""

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .batch_axis import BatchAxisNorm
from .registry import NORMS
from .training_pass import PENALTY


class NormUpdates:
    """Takes over committing for all of a model's layers. Make it once the model is on its device."""

    def __init__(self, model: nn.Module) -> None:
        self.layers = [module for module in model.modules() if isinstance(module, BatchAxisNorm)]
        self.penalized = {n: NORMS.name_of(n) for n in self.layers if type(n).penalty is not BatchAxisNorm.penalty}
        # What the loss is multiplied by; 0 for a dummy batch. Changed in place, so that a CUDA graph sees it.
        self.loss_scale = torch.ones((), dtype=torch.float32, device=next(model.parameters()).device)
        for layer in self.layers:
            layer.owner = self

    def pool(self) -> None:
        """After a successful update, on every process: give each layer the records of all processes."""
        if self.layers and dist.is_initialized():
            pooled = torch.cat([layer.pending for layer in self.layers], dim=1)  # [rows, all layers' channels]
            dist.all_reduce(pooled)
            for layer, share in zip(self.layers, pooled.split([n.width for n in self.layers], dim=1), strict=True):
                layer.pending.copy_(share)

    def penalties(self) -> dict[str, Tensor]:
        """Before `commit`: the update's summed penalty, for each kind of norm that has one."""
        return {
            name: torch.cat([layer.pending[PENALTY] for layer, own in self.penalized.items() if own == name]).sum()
            for name in dict.fromkeys(self.penalized.values())
        }

    def commit(self) -> None:
        for layer in self.layers:
            layer.commit()

    def discard(self) -> None:
        """Whenever gradients are thrown away, so are the statistics of the passes that made them."""
        if self.layers:
            torch._foreach_zero_([layer.pending for layer in self.layers])
