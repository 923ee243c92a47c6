"""Forward and backward of a batch-axis norm in training: the passes, joined by the layer's rule."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..kernels import backends
from .passes import Tokens, fastest_for
from .rule import Rule
from .statistics import Backward, Moments

# The rows of a record, [6, C] in float64: what one backward pass adds towards the next commit.
MOMENT_SUMS, SUM_GZ, SUM_ZZ, PENALTY = slice(0, 3), 3, 4, 5
RECORD_ROWS = 6


class TrainingPass(torch.autograd.Function):
    """Only backward leaves a record, so a forward pass that is recomputed, or abandoned, leaves none."""

    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any, layer: Rule, x: Tensor, padding: Tensor, weight: Tensor, bias: Tensor, mailbox: Tensor
    ) -> Tensor:
        tokens = Tokens(x.detach(), padding, layer.groups, layer.eps)
        y, *saved = backends.run(_forward, [tokens.x, padding], layer, tokens, weight, bias)
        ctx.layer = layer
        ctx.save_for_backward(x, padding, weight, *saved)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            raise RuntimeError("Batch-axis norms have no second derivative in training, so create_graph must be off.")
        layer = ctx.layer
        x, padding, weight, factors, *saved = ctx.saved_tensors
        tokens, dy = Tokens(x.detach(), padding, layer.groups, layer.eps, factors), dy.contiguous().detach()
        dx, dweight, dbias, record = backends.run(
            _backward, [tokens.x, padding, factors, dy], layer, tokens, dy, weight, layer.loss_scale(), *saved
        )
        if torch.compiler.is_compiling():
            # A traced backward can have no side effects, so the record travels as the mailbox's gradient.
            return None, dx, None, dweight, dbias, record
        layer.add_record(record)
        return None, dx, None, dweight, dbias, None


def _forward(layer: Rule, tokens: Tokens, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    passes = fastest_for(tokens.x, training=True)
    sums, factors = passes.moments(tokens)
    batch = Moments.from_sums(_over_batch(layer, sums), layer.updates.dtype)
    center, scale = layer.standardize(batch)
    y = passes.affine(Tokens(*tokens[:-1], factors), center, scale * weight, bias)
    # Stacking also copies, in case the rule returned running state that a commit will change.
    return y, factors, sums, torch.stack([center, scale, *batch])


def _backward(
    layer: Rule,
    tokens: Tokens,
    dy: Tensor,
    weight: Tensor,
    loss_scale: Tensor,
    sums: Tensor,
    vectors: Tensor,
) -> tuple[Tensor, ...]:
    passes = fastest_for(tokens.x, training=True)
    center, scale, *moments = vectors.unbind()
    batch = Moments(*moments)
    dy_sums = passes.gradient_sums(tokens, dy, center)
    dbias, dweight = dy_sums[0], dy_sums[1] * scale

    real = loss_scale.bool()  # a dummy batch has a loss scale of 0
    g_sums = torch.stack([dbias, dweight]) * (weight / (loss_scale + ~real))  # Σg and Σg·z
    mean_g, mean_gz = (_over_batch(layer, g_sums) / batch.tokens).unbind()
    a, b, c = layer.gradient(batch, Backward(scale, mean_g, mean_gz))
    # dy carries the loss scale. The terms without dy must be given it.
    dx = passes.input_gradient(tokens, dy, center, a * weight, b * scale * loss_scale, c * loss_scale)

    # Weighted by this process's own tokens, so that they add up rightly whether the batch was shared or not.
    mean_zz = (batch.variance + (batch.mean - center).square()) * scale.square()
    penalty = layer.penalty(batch)
    means = torch.stack([mean_gz, mean_zz, torch.zeros_like(scale) if penalty is None else penalty / batch.tokens])
    record = torch.cat([sums, means.double() * sums[0]])
    return dx, layer.weight_gradient(batch, dweight).to(weight.dtype), dbias.to(weight.dtype), record * real


def _over_batch(layer: Rule, sums: Tensor) -> Tensor:
    """With `sync`, a batch is the real batches of all processes together."""
    if layer.sync and dist.is_initialized():
        sums = torch.where(layer.loss_scale() != 0, sums, 0)
        dist.all_reduce(sums)
    return sums
