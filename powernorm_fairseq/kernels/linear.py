"""Matrix products, on the library that is fastest on this processor."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import hardware
from .backends import is_observed

USUAL_SEARCH_ROWS = 256
_reordered: ContextVar[dict[Tensor, Tensor] | None] = ContextVar("reordered", default=None)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x [..., I] · weight [O, I]ᵀ + bias [O]: [..., O]."""
    if not uses_onednn(x) or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    if torch.is_grad_enabled():
        return _OneDnnLinear.apply(x, weight, bias)
    if (reordered := _reordered.get()) is not None:
        if weight not in reordered:
            reordered[weight] = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_SEARCH_ROWS)
        weight = reordered[weight]
    return _onednn(x, weight, bias)


@contextlib.contextmanager
def weights_held_still() -> Iterator[None]:
    """Within this, oneDNN lays out each weight once, instead of at every product."""
    token = _reordered.set({})
    try:
        yield
    finally:
        _reordered.reset(token)


def usual_rows(rows: int) -> int:
    """The next of a few sizes. oneDNN compiles a kernel for each new shape, which takes as long as a small product."""
    return rows + -rows % (8 if rows <= 64 else 32 if rows <= 1024 else 64)


def weight_gradient(dy: Tensor, x: Tensor) -> Tensor:
    """dy [N, O]ᵀ · x [N, I]: [O, I]."""
    if not uses_onednn(x):
        return dy.t() @ x
    # oneDNN reads its second operand in any layout, but the first is copied, so that one should be the narrower.
    return _onednn(dy.t(), x.t()) if dy.shape[1] <= x.shape[1] else _onednn(x.t(), dy.t()).t()


def uses_onednn(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not is_observed(x) and hardware.prefers_onednn()


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:  # type: ignore[override]
        ctx.save_for_backward(x, weight)
        return _onednn(x, weight, bias).detach()  # not a view, so that it may be changed in place

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        dy, rows = dy.flatten(0, -2), x.flatten(0, -2)  # [N, O], [N, I]
        dbias = dy.sum(0) if ctx.needs_input_grad[2] else None
        return _onednn(dy, weight.t()).view_as(x), weight_gradient(dy, rows), dbias
