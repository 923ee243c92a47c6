"""Multi-head attention. B is the batch, T the queries, S the keys, C the width, H the heads and D = C/H."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..kernels.linear import Linear, linear
from ..norms import build_norm
from .dropout import Dropout

FEW_QUERIES = 12
MANY_KEYS = 512


class Packed(NamedTuple):
    """Several projections as one."""

    names: str  # such as "qkv"
    weight: Tensor
    bias: Tensor


def attention_bias(hidden: Tensor, like: Tensor) -> Tensor:
    """What to add to the scores to hide the keys where `hidden` is True.

    It is finite, so that a padded query with no key to see gives no NaN.
    """
    device = like.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else like.dtype
    return like.new_zeros(hidden.shape, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min / 2)


def _side_by_side(rows: Tensor, starts: Any, heads: int) -> Tensor:
    """Sentences that lie end to end, [N, C] → [B, H, T, D]. A short one repeats its last row."""
    first, end = (torch.from_numpy(each)[:, None] for each in (starts[:-1], starts[1:]))
    places = (first + torch.arange(int((end - first).max()))).minimum(end - 1)
    return rows.detach()[places].unflatten(-1, (heads, -1)).transpose(1, 2)


class Attention(nn.Module):
    observer: Callable[[Tensor, Tensor, Tensor | None], None] | None = None  # is shown the arguments of `logits`

    def __init__(
        self, width: int, heads: int, dropout: float, key_width: int | None = None, qk_norm: bool = False
    ) -> None:
        super().__init__()
        key_width = key_width or width
        self.width, self.heads, self.head_width = width, heads, width // heads
        self.k_proj, self.v_proj = Linear(key_width, width), Linear(key_width, width)
        self.q_proj, self.out_proj = Linear(width, width), Linear(width, width)
        self.dropout = Dropout(dropout)
        # Over the whole vector, before it is split into heads, as in OLMo 2.
        self.norms = nn.ModuleDict({name: build_norm("rms", width) for name in "qk"}) if qk_norm else None
        # fairseq's initialization
        for projection in (self.k_proj, self.v_proj, self.q_proj):
            nn.init.xavier_uniform_(projection.weight, gain=0.5**0.5 if key_width == width else 1)
        nn.init.xavier_uniform_(self.out_proj.weight)
        nn.init.zeros_(self.out_proj.bias)

    def pack(self, names: str) -> Packed:
        """For example "qkv": one wide product is faster than three."""
        projections = [getattr(self, f"{name}_proj") for name in names]
        if len(projections) == 1:
            return Packed(names, projections[0].weight, projections[0].bias)
        return Packed(names, torch.cat([p.weight for p in projections]), torch.cat([p.bias for p in projections]))

    def projected(self, x: Tensor, packed: Packed) -> Tensor:
        """x: [..., C]. Returns the packed projections side by side: [..., count·C]."""
        whole = linear(x, packed.weight, packed.bias)
        if self.norms is None:
            return whole
        named = zip(packed.names, whole.split(self.width, -1), strict=True)
        return torch.cat([self.norms[n](part).to(part.dtype) if n in self.norms else part for n, part in named], -1)

    def project(self, x: Tensor, packed: Packed) -> list[Tensor]:
        """x: [B, T, C]. Returns [B, H, T, D] for each packed projection."""
        parts = self.projected(x, packed).unflatten(-1, (-1, self.heads, self.head_width))  # [B, T, count, H, D]
        if parts.shape[2] == 1:
            return [parts.squeeze(2).transpose(1, 2)]  # unbind's backward would copy
        return [part.transpose(1, 2) for part in parts.unbind(2)]

    def attend_packed(self, x: Tensor, source: Tensor | None, starts: Any, key_starts: Any, causal: bool) -> Tensor:
        """On sentences that lie end to end. x and the unprojected result: [1, N, C]. source: [1, M, C]."""
        from ..kernels import cpu_attention, cpu_dropout  # a batch is packed only where these can be imported

        queries = self.projected(x.squeeze(0), self.pack("qkv" if source is None else "q"))
        memory = None if source is None else self.projected(source.squeeze(0), self.pack("kv"))
        if self.observer:
            q = _side_by_side(queries[:, : self.width], starts, self.heads)
            keys = (queries if memory is None else memory)[:, -2 * self.width : -self.width]
            later = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool).triu(1)
            self.observer(q, _side_by_side(keys, key_starts, self.heads), attention_bias(later, q) if causal else None)
        mask = cpu_dropout.mask(self.dropout.rate, self.dropout.seed())
        plan = cpu_attention.Plan(starts, key_starts, self.width, self.heads, causal, mask)
        return cpu_attention.attend(queries, memory, plan)[None]

    def logits(self, q: Tensor, k: Tensor, bias: Tensor | None) -> Tensor:
        """[B, H, T, S]"""
        scores = (q.flatten(0, 1) @ k.flatten(0, 1).mT).unflatten(0, q.shape[:2]).mul_(self.head_width**-0.5)
        return scores if bias is None else scores.add_(bias)

    def weights(self, q: Tensor, k: Tensor, bias: Tensor | None) -> Tensor:
        return self.logits(q, k, bias).softmax(-1)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
        """q: [B, H, T, D]. k, v: [B, H, S, D]. bias: broadcasts to [B, H, T, S]. Returns [B, T, C], unprojected."""
        if self.observer:
            self.observer(q, k, bias)
        # PyTorch's fused CPU kernel has no dropout. It is slow for the few queries of a search step,
        # and in bf16, where it pays only once the weights [B, H, T, S] would take much memory.
        short_bf16 = q.dtype == torch.bfloat16 and k.shape[2] <= MANY_KEYS
        if q.is_cpu and (self.dropout.rate or q.shape[2] <= FEW_QUERIES or short_bf16):
            mixed = self.dropout(self.weights(q, k, bias)) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, bias, self.dropout.rate)
        return mixed.transpose(1, 2).flatten(2)
