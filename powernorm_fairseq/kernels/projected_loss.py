"""The output projection and the label-smoothed cross-entropy as one step, a chunk of tokens at a time.

N is the number of tokens, C the width and V the vocabulary. No tensor of N × V is ever made: each chunk's
logits are turned into its gradients at once, and dropped.
"""

from typing import Any

import torch
from torch import Tensor

from .backends import own_loops
from .linear import linear, uses_onednn, usual_rows, weight_gradient

# Logits in a chunk. A CPU wants them to stay in its cache, and a GPU wants few launches.
CHUNK_LOGITS = {"cpu": 2**22, "cuda": 2**25}
MIN_CHUNK_TOKENS = 128


def projected_loss(
    features: Tensor, weight: Tensor, target: Tensor, real: Tensor, smoothing: float, loss_scale: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """features: [N, C]. weight: [V, C]. target, real: [N].

    Returns the real tokens' summed loss, and the same without smoothing.
    `loss_scale` keeps small gradients from underflowing in fp16. It changes nothing else.
    """
    if features.is_cpu:  # on a GPU, counting rows would make the host wait
        count = min(usual_rows(int(real.sum())), len(real))
        if count < len(real):
            kept = real.argsort(descending=True, stable=True)[:count]
            features, target, real = features.index_select(0, kept), target[kept], real[kept]
    device = features.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    scale = features.new_ones((), dtype=torch.float32)
    if dtype == torch.float16 and loss_scale is not None:
        scale = torch.where(loss_scale > 0, loss_scale, scale)
    with torch.autocast(device, enabled=False):
        return _ProjectedLoss.apply(features, weight, target, real, smoothing, dtype, scale, torch.is_grad_enabled())


def _log_probabilities(
    logits: Tensor, words: Tensor, each: float, bonus: float, scale: Tensor, gradient: bool
) -> tuple[Tensor, Tensor]:
    """`cpu_softmax.log_probabilities` in plain PyTorch, which returns the gradient too. words: [n, 1]."""
    lprobs = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    terms = torch.cat([lprobs.gather(1, words), lprobs.sum(1, keepdim=True)], dim=1)
    if not gradient:
        return terms, logits
    dlogits = lprobs.exp_().sub_(each) if each else lprobs.exp_()
    dlogits.scatter_add_(1, words, dlogits.new_full(words.shape, -bonus))
    return terms, (dlogits.mul_(scale) if logits.dtype == torch.float16 else dlogits).to(logits.dtype)


class _ProjectedLoss(torch.autograd.Function):
    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        target: Tensor,
        real: Tensor,
        smoothing: float,
        dtype: torch.dtype,
        scale: Tensor,
        train: bool,
    ) -> tuple[Tensor, Tensor]:
        exact = torch.promote_types(dtype, torch.float32)
        each = smoothing / (len(weight) - 1)  # fairseq spreads the smoothing over the other V − 1 words
        features, table = features.to(dtype), weight.to(dtype)
        sums = features.new_zeros(2, dtype=exact)  # of log p(target), and of every word's log p
        dfeatures = torch.empty_like(features)
        dweight = torch.zeros_like(weight, dtype=exact) if train else None
        size = max(CHUNK_LOGITS[features.device.type] // len(weight) // MIN_CHUNK_TOKENS, 1) * MIN_CHUNK_TOKENS
        loops = own_loops("cpu_softmax", features, train)
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            x, words, counts = features[rows], target[rows, None], real[rows, None]  # [n, C], [n, 1], [n, 1]
            dlogits = linear(x, table)  # [n, V]; the logits, until their gradient takes their place
            if loops:
                terms = loops.log_probabilities(dlogits, words[:, 0].contiguous(), each, 1 - smoothing - each, train)
            else:
                terms, dlogits = _log_probabilities(dlogits, words, each, 1 - smoothing - each, scale, train)
            sums += torch.where(counts, terms, 0).sum(0)
            if dweight is None:
                continue
            # Padding is masked on the narrow side of each product.
            dfeatures[rows] = linear(dlogits, table.t()) * counts
            if dtype == exact and not uses_onednn(x):
                dweight.addmm_(dlogits.t(), x * counts)
            else:
                dweight += weight_gradient(dlogits, x * counts)
        ctx.save_for_backward(dfeatures, dweight, scale)
        nll = -sums[0]
        ctx.mark_non_differentiable(nll)
        return (1 - smoothing - each) * nll - each * sums[1], nll

    @staticmethod
    def backward(ctx: Any, dloss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        dfeatures, dweight, scale = ctx.saved_tensors
        factor = dloss / scale
        return dfeatures.to(dweight.dtype) * factor, dweight * factor, None, None, None, None, None, None
