"""Watch how large attention's logits are. The fast kernels never store them, so they are computed again."""

import contextlib
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from ..models.attention import Attention
from ..models.layer import Context, Layer
from .probe import exactly


@contextlib.contextmanager
def watching_logits(model: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Yields a dict that a pass in this context fills in, by the attentions' names.

    Each real query has a winning logit in each head. The value is the greatest magnitude among those.
    """
    largest: dict[str, Tensor] = {}
    padding: Tensor | None = None  # of the current layer's queries: [B, T]

    def enter(_: nn.Module, arguments: tuple[Tensor, Context]) -> None:
        nonlocal padding
        context = arguments[1]
        padding = context.padding if context.starts is None else None

    def observe(name: str, attention: Attention, q: Tensor, k: Tensor, bias: Tensor | None) -> None:
        with exactly(q):
            exact = torch.promote_types(q.dtype, torch.float32)
            winners = attention.logits(q.to(exact), k.to(exact), bias).amax(-1).abs()  # [B, H, T]
            largest.setdefault(name, (winners if padding is None else winners.masked_fill(padding[:, None], 0)).max())

    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, Layer):
                hooks.enter_context(module.register_forward_pre_hook(enter))
            elif isinstance(module, Attention):
                module.observer = partial(observe, name, module)
                hooks.callback(setattr, module, "observer", None)
        yield largest
