"""One transformer layer, for an encoder or a decoder. Activations are [B, T, C] throughout."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fairseq import utils
from torch import Tensor, nn

from ..kernels.linear import Linear
from .attention import Attention
from .beam_cache import BeamCache
from .config import Stack
from .dropout import Dropout
from .norm_choice import make_norm


class Context(NamedTuple):
    """What all layers of a stack see besides their input."""

    padding: Tensor | None  # [B, T]
    bias: Tensor | None  # of self-attention: [B or 1, 1, T or 1, T]
    source: Tensor | None = None  # the encoder's output: [B, S, C]
    source_bias: Tensor | None = None  # [B, 1, 1, S]
    cache: BeamCache | None = None  # during search it replaces the three above, and T = 1
    alignments: list[Tensor] | None = None  # if given, each layer appends its attention to the source: [B, T, S]


class Layer(nn.Module):
    def __init__(self, cfg: Any, stack: Stack, source_width: int | None) -> None:
        super().__init__()
        self.pre_norm = cfg.placement == "pre"
        self.self_attn = Attention(stack.width, stack.heads, cfg.attention_dropout)
        self.self_attn_layer_norm = make_norm(cfg, stack, stack.norm)
        self.attends_source = source_width is not None
        if self.attends_source:
            self.encoder_attn = Attention(stack.width, stack.heads, cfg.attention_dropout, source_width)
            self.encoder_attn_layer_norm = make_norm(cfg, stack, stack.norm)
        self.fc1, self.fc2 = Linear(stack.width, stack.ffn_width), Linear(stack.ffn_width, stack.width)
        self.final_layer_norm = make_norm(cfg, stack, stack.ffn_norm)
        self.activation = None if cfg.activation_fn == "relu" else utils.get_activation_fn(cfg.activation_fn)
        self.dropout, self.activation_dropout = Dropout(cfg.dropout), Dropout(cfg.activation_dropout)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x = self._residual(x, context, self.self_attn_layer_norm, self._attend_self)
        if self.attends_source:
            x = self._residual(x, context, self.encoder_attn_layer_norm, self._attend_source)
        return self._residual(x, context, self.final_layer_norm, self._feed_forward)

    def _residual(
        self, x: Tensor, context: Context, norm: nn.Module, block: Callable[[Tensor, Context], Tensor]
    ) -> Tensor:
        if self.pre_norm:
            # The view sums the norm's gradients before the residual's joins them, as when diagnostics watch it.
            return self.dropout(block(norm(x.view_as(x), context.padding), context), residual=x, overwrite=True)
        return norm(self.dropout(block(x, context), residual=x, overwrite=True), context.padding)

    def _attend_self(self, x: Tensor, context: Context) -> Tensor:
        attention = self.self_attn
        if context.cache:
            return attention.out_proj(context.cache.attend_history(attention, x))
        q, k, v = attention.project(x, attention.pack("qkv"))
        return attention.out_proj(attention.attend(q, k, v, context.bias))

    def _attend_source(self, x: Tensor, context: Context) -> Tensor:
        attention = self.encoder_attn
        if context.cache:
            if context.alignments is not None:
                context.alignments.append(context.cache.alignment(attention, x))
            return attention.out_proj(context.cache.attend_source(attention, x))
        assert context.source is not None
        (q,) = attention.project(x, (attention.q_proj.weight, attention.q_proj.bias))
        k, v = attention.project(context.source, attention.pack("kv"))
        if context.alignments is not None:
            context.alignments.append(attention.weights(q, k, context.source_bias).mean(1))
        return attention.out_proj(attention.attend(q, k, v, context.source_bias))

    def _feed_forward(self, x: Tensor, context: Context) -> Tensor:
        # Flat, so that the hidden layer is no view: changing a view in place costs backward a copy.
        hidden = self.fc1(x.flatten(0, 1))
        if self.activation is None:
            # ReLU commutes with dropout. Taken last and in place, it leaves backward a single tensor to keep.
            hidden = self.activation_dropout(hidden, overwrite=True).relu_()
        else:
            hidden = self.activation_dropout(self.activation(hidden))
        return self.fc2(hidden).view_as(x)
