"""Watch one forward and backward pass at every norm of a model, ours or fairseq's, without changing it."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..kernels import backends
from ..norms import BatchAxisNorm, Moments, passes
from ..norms.passes import Tokens
from . import measures
from .measures import Measures

EPS = 1e-5  # under the roots of the statistics that a layer does not use itself

# From a norm's name and arguments to its padding mask: x.shape[:-1], or None.
FindPadding = Callable[[str, tuple[Any, ...]], Tensor | None]


@dataclass
class Observation:
    """One batch at one norm."""

    moments: Moments
    measures: Measures = field(default_factory=dict)


def passed_padding(name: str, arguments: tuple[Any, ...]) -> Tensor | None:
    return arguments[1] if len(arguments) > 1 else None


def as_tokens(norm: nn.Module, x: Tensor, padding: Tensor | None) -> Tokens:
    """A per-token norm has no layer scale, so its shadow statistics are those of x itself."""
    if isinstance(norm, BatchAxisNorm):
        return norm.as_tokens(x.detach(), padding)
    rows = x.detach().reshape(-1, x.shape[-1]).contiguous()
    return Tokens(rows, rows.new_zeros(len(rows), dtype=torch.bool) if padding is None else padding.reshape(-1), 0, EPS)


def moment_sums(tokens: Tokens) -> Tensor:
    """n, Σu and Σu²: [3, C], by the norms' own fast pass."""
    tokens = tokens._replace(x=tokens.x.detach(), padding=tokens.padding.detach())  # a compiler guards on a view's base
    chosen = passes.fastest_for(tokens.x, training=True)
    return backends.run(chosen.moments, [tokens.x, tokens.padding], tokens)[0]


@contextlib.contextmanager
def watching(
    sites: dict[str, nn.Module],
    loss_scale: float = 1.0,
    with_conditioning: bool = False,
    find_padding: FindPadding = passed_padding,
) -> Iterator[dict[str, Observation]]:
    """Yields a dict that the passes run in this context fill in, by the norms' names."""
    seen: dict[str, Observation] = {}

    def own_input(_: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """A view's gradient is the norm's alone, without the residual path's."""
        return arguments[0].view_as(arguments[0]), *arguments[1:]

    def observer(name: str) -> Callable[..., None]:
        def observe(norm: nn.Module, arguments: tuple[Any, ...], y: Tensor) -> None:
            if name not in seen:  # activation checkpointing calls it again
                tokens = as_tokens(norm, arguments[0], find_padding(name, arguments))
                real = (~tokens.padding).nonzero().squeeze(1)  # once, because it waits for the GPU
                seen[name] = _observe_forward(norm, tokens, real, y, with_conditioning)
                _observe_backward(seen[name], norm, tokens, real, arguments[0], y, loss_scale)

        return observe

    with contextlib.ExitStack() as hooks:
        for name, norm in sites.items():
            hooks.enter_context(norm.register_forward_pre_hook(own_input))
            hooks.enter_context(norm.register_forward_hook(observer(name)))
        yield seen


@contextlib.contextmanager
def exactly(like: Tensor) -> Iterator[None]:
    with torch.no_grad(), torch.autocast(like.device.type, enabled=False):
        yield


def _real_rows(tensor: Tensor, real: Tensor) -> Tensor:
    """[..., C] → [N, C], in at least float32. real: [N], the rows that are not padding."""
    rows = tensor.reshape(-1, tensor.shape[-1])
    rows = rows[real] if len(real) < len(rows) else rows
    return rows.to(torch.promote_types(rows.dtype, torch.float32))


def _observe_forward(norm: nn.Module, tokens: Tokens, real: Tensor, y: Tensor, with_conditioning: bool) -> Observation:
    with exactly(y):
        output = _real_rows(y, real)
        moments = Moments.from_sums(moment_sums(tokens), output.dtype)
        found = {
            "tokens": moments.tokens[0],
            "mean_left": measures.mean_left(moments, tokens.eps),
            "output_mean": measures.mean_share(output),
        }
        found |= getattr(norm, "measures", dict)()  # those of its own state
        if with_conditioning:
            for side, rows in {"input": _real_rows(tokens.x, real), "output": output}.items():
                found |= {f"{side}_{name}": value for name, value in measures.conditioning(rows).items()}
    return Observation(moments, found)


def _observe_backward(
    observation: Observation, norm: nn.Module, tokens: Tokens, real: Tensor, x: Tensor, y: Tensor, loss_scale: float
) -> None:
    def at_output(dy: Tensor) -> None:
        with exactly(dy):
            u, weight = _real_rows(passes.layer_scale(tokens)[0], real), getattr(norm, "weight", None)
            g = _real_rows(dy, real) * ((1 if weight is None else weight.to(u.dtype)) / loss_scale)
            terms = measures.backward_terms(u, g, observation.moments, tokens.eps)
            observation.measures |= measures.backward_sizes(terms)

    def at_input(dx: Tensor) -> None:
        observation.measures["input_gradient"] = measures.token_norm(_real_rows(dx, real)) / loss_scale

    for tensor, hook in ((y, at_output), (x, at_input)):
        if tensor.requires_grad:
            tensor.register_hook(hook)
