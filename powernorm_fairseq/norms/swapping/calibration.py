"""`calibrate`: measure the running statistics, and fit the weights so that each norm computes what it did before."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .. import passes
from ..batch_axis import BatchAxisNorm
from ..statistics import Moments
from .swap import swap_of

Model = TypeVar("Model", bound=nn.Module)


@torch.no_grad()
def calibrate(model: Model, batches: Iterable[Any]) -> Model:
    """A batch is the model's one input, a tuple of its arguments, or a dict of its keywords. Dropout is off."""
    fits = [_Fit(path, m) for path, m in model.named_modules() if swap_of(m) or isinstance(m, BatchAxisNorm)]
    if not fits:
        raise ValueError(f"{type(model).__name__} has no norm to calibrate: call swap_norms first.")
    modes, device = {module: module.training for module in model.modules()}, next(model.parameters()).device
    hooks = [fit.layer.register_forward_hook(fit.observe) for fit in fits]
    try:
        model.eval()
        moved = partial(tree_map_only, Tensor, lambda tensor: tensor.to(device))
        for batch in batches:
            if isinstance(batch, Mapping):
                model(**moved(dict(batch)))
            else:
                model(*moved(tuple(batch) if isinstance(batch, (tuple, list)) else (batch,)))
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    for fit in fits:
        if fit.sums is None or fit.sums[0, 0] < 2 or not fit.sums.isfinite().all():
            raise ValueError(f"The batches gave the norm {fit.path} too few tokens, or ones that are not finite.")
    for fit in fits:
        fit.apply()
    return model


class _Fit:
    """For each channel, the least-squares line from u, which the layer scales and shifts, to the wanted y."""

    def __init__(self, path: str, layer: Any) -> None:
        self.path, self.layer, self.swap = path, layer, swap_of(layer)
        self.weight, self.bias = (getattr(layer, name, None) for name in ("weight", "bias"))
        self.sums: Tensor | None = None  # n, Σu, Σu², Σy and Σu·y: [5, C] in float64
        self.old_weights = self._old_weights()

    def observe(self, layer: Any, arguments: tuple[Any, ...], output: Tensor) -> Tensor:
        """Gives the later layers y too, so that one pass serves all of them."""
        x, *given = arguments
        padding = given[0] if given else self.swap.padding_for(x) if self.swap else None
        exact = x.to(torch.promote_types(x.dtype, torch.float32))
        y = output
        if self.swap and self.old_weights is not None:
            y = self.swap.original(exact, *(self.old_weights.get(name) for name in ("weight", "bias")))
        real = slice(None) if padding is None else ~padding.flatten()
        u, target = (each.reshape(-1, x.shape[-1])[real].double() for each in (self._unscaled(exact), y))
        sums = torch.stack([torch.ones_like(u).sum(0), u.sum(0), u.square().sum(0), target.sum(0), (u * target).sum(0)])
        self.sums = sums if self.sums is None else self.sums + sums
        return y.to(output.dtype)

    def apply(self) -> None:
        assert self.sums is not None
        layer, moments = self.layer, Moments.from_sums(self.sums[:3], torch.float64)
        slope, offset = self._line(moments, *(self.sums[3:] / moments.tokens))
        if isinstance(layer, BatchAxisNorm):
            for name, value in layer.state_from(moments).items():
                getattr(layer, name).copy_(value)
            # Past its warm-up, training normalizes by these statistics too.
            layer.updates.clamp_(min=max(1, *(getattr(layer, name, 0) for name in ("warmup", "warmup_updates"))))
            center, scale = layer.center_and_scale(*layer.running_moments())
            slope, offset = slope / scale, offset + slope * center
        for parameter, value in ((self.weight, slope), (self.bias, offset)):
            if parameter is not None:
                parameter.copy_(value)

    def _line(self, u: Moments, mean_y: Tensor, mean_uy: Tensor) -> tuple[Tensor, Tensor]:
        """Through the origin for a norm without a bias, and for a channel that never varies."""
        single = self.weight is not None and self.weight.numel() == 1
        plain = (mean_uy.sum() / u.power.sum() if single else mean_uy / u.power).nan_to_num(1.0)
        if self.bias is None or single:
            return plain, mean_y - plain * u.mean
        slope = torch.where(u.variance > 1e-10 * u.power, (mean_uy - u.mean * mean_y) / u.variance, plain)
        return slope, mean_y - slope * u.mean

    def _unscaled(self, x: Tensor) -> Tensor:
        layer = self.layer
        if isinstance(layer, BatchAxisNorm):
            return passes.layer_scale(layer.as_tokens(x))[0]
        neutral = {"weight": torch.ones_like, "bias": torch.zeros_like}
        kept = {name: value.data for name, value in layer.named_parameters(recurse=False) if name in neutral}
        try:
            for name, value in kept.items():
                getattr(layer, name).data = neutral[name](value)
            return layer.forward(x.to(next(layer.parameters(), x).dtype), None)
        finally:
            for name, value in kept.items():
                getattr(layer, name).data = value

    def _old_weights(self) -> dict[str, Tensor] | None:
        """Those of the norm that the layer replaced, unless it has since been trained or calibrated."""
        if not self.swap:
            return None
        own, old = dict(self.layer.named_parameters()), self.swap.old_weights
        if isinstance(self.layer, BatchAxisNorm):
            return None if self.layer.updates else own  # which may have been loaded after the swap
        old = {name: value.to(next(iter(own.values()), value)) for name, value in old.items()}
        kept = [name for name in own.keys() & old.keys() if own[name].shape == old[name].shape]
        return old if all(own[name].equal(old[name]) for name in kept) else None
