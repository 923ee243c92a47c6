"""Dropout. On a CPU, PyTorch's draws its random numbers one by one, so large inputs go to a Numba loop."""

from typing import Any

import torch
import torch.nn.functional as F
from fairseq.modules import FairseqDropout
from torch import Tensor

from .. import kernels
from ..kernels.backends import cpu_loops


class Dropout(FairseqDropout):
    def __init__(self, p: float) -> None:
        if not 0 <= p < 1:
            raise ValueError(f"A dropout rate must be in [0, 1), not {p}.")
        super().__init__(p, module_name="Dropout")

    @property
    def rate(self) -> float:
        """The rate that applies now."""
        return self.p if self.training or self.apply_during_inference else 0.0

    def seed(self) -> int:
        """For one mask. It comes from PyTorch's generator, so seeding, resuming and recomputation all repeat it."""
        return int(torch.randint(2**62, ())) if self.rate else 0

    def forward(self, x: Tensor, residual: Tensor | None = None, overwrite: bool = False) -> Tensor:
        """residual + dropout(x). With `overwrite` it may take x's memory, so nothing else may need x."""
        if self.rate and (loop := cpu_loops(f"{kernels.__name__}.cpu_dropout", x, training=True)):
            return _SeededDropout.apply(loop.dropout, x, residual, self.p, self.seed(), overwrite)
        x = F.dropout(x, self.p) if self.rate else x
        return x if residual is None else residual + x


class _SeededDropout(torch.autograd.Function):
    """Keeps no mask: backward makes it again from the seed."""

    @staticmethod
    def forward(
        ctx: Any, loop: Any, x: Tensor, residual: Tensor | None, p: float, seed: int, overwrite: bool
    ) -> Tensor:  # type: ignore[override]
        ctx.loop, ctx.p, ctx.seed, ctx.dtype = loop, p, seed, x.dtype
        return loop(x, residual, p, seed, (x if residual is None else residual).dtype, overwrite)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        dx = ctx.loop(dy, None, ctx.p, ctx.seed, ctx.dtype, False)
        return None, dx, dy if ctx.needs_input_grad[2] else None, None, None, None
