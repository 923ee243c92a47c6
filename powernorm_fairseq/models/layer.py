"""One transformer layer, for an encoder or a decoder. Activations are [B, T, C] throughout."""

from functools import partial
from typing import Any, NamedTuple

from fairseq import utils
from torch import Tensor, nn

from ..kernels.linear import Linear
from .attention import Attention
from .beam_cache import BeamCache
from .config import SharedOptions
from .dropout import Dropout
from .placements import SubLayer
from .row_cache import RowCache
from .sites import Sites

# Each sub-layer's role, and how fairseq's name for its norm begins.
KEYS = {"self_attn": "self_attn", "encoder_attn": "encoder_attn", "ffn": "final"}


class Context(NamedTuple):
    """What all layers of a stack see besides their input."""

    padding: Tensor | None  # [B, T]
    bias: Tensor | None  # of self-attention: [B or 1, 1, T or 1, T]
    source: Tensor | None = None  # the encoder's output: [B, S, C]
    source_bias: Tensor | None = None  # [B, 1, 1, S]
    cache: BeamCache | RowCache | None = None  # during search it replaces the three above, and T = 1
    alignments: list[Tensor] | None = None  # if given, each layer appends its attention to the source: [B, T, S]
    # In a packed batch B = 1, and these take the place of the biases: each sentence's first row, as in `Packing`.
    starts: Any = None
    source_starts: Any = None


class Layer(nn.Module):
    def __init__(self, cfg: SharedOptions, sites: Sites, depth: int, source_width: int | None) -> None:
        super().__init__()
        stack, surround = sites.stack, partial(self._surround, sites, depth)
        self.attends_source, self.causal = source_width is not None, stack.side == "decoder"
        self.self_attn = Attention(stack.width, stack.heads, cfg.attention_dropout, qk_norm=cfg.qk_norm)
        surround("self_attn", stack.norm, [self.self_attn.v_proj, self.self_attn.out_proj])
        if self.attends_source:
            self.encoder_attn = Attention(stack.width, stack.heads, cfg.attention_dropout, source_width, cfg.qk_norm)
            surround("encoder_attn", stack.norm, [self.encoder_attn.v_proj, self.encoder_attn.out_proj])
        self.fc1, self.fc2 = _xavier(stack.width, stack.ffn_width), _xavier(stack.ffn_width, stack.width)
        surround("ffn", stack.ffn_norm, [self.fc1, self.fc2])
        self.activation = None if cfg.activation_fn == "relu" else utils.get_activation_fn(cfg.activation_fn)
        self.dropout, self.activation_dropout = Dropout(cfg.dropout), Dropout(cfg.activation_dropout)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x = self._sublayer("self_attn", self._attend_self, x, context)
        if self.attends_source:
            x = self._sublayer("encoder_attn", self._attend_source, x, context)
        return self._sublayer("ffn", self._feed_forward, x, context)

    def _surround(self, sites: Sites, depth: int, role: str, norm: str, projections: list[nn.Linear]) -> None:
        """Give a block its placement, and the norms that this asks for."""
        key = KEYS[role]
        placement = sites.placement(sites.stack, depth)
        placement.initialize(projections)
        output_norm = sites.norm(norm, f"{role}_output", depth) if placement.output_norm else None
        self.add_module(f"{key}_layer_norm", sites.norm(norm, role, depth))
        self.add_module(f"{key}_output_layer_norm", output_norm)
        self.add_module(f"{key}_placement", placement)

    def _sublayer(self, role: str, block: Any, x: Tensor, context: Context) -> Tensor:
        parts: Any = self._modules
        key = KEYS[role]
        norms = parts[f"{key}_layer_norm"], parts[f"{key}_output_layer_norm"]
        return parts[f"{key}_placement"](
            x, SubLayer(lambda h: block(h, context), *norms, self.dropout, context.padding)
        )

    def _attend_self(self, x: Tensor, context: Context) -> Tensor:
        attention = self.self_attn
        if context.cache:
            return attention.out_proj(context.cache.attend_history(attention, x))
        if (starts := context.starts) is not None:
            return attention.out_proj(attention.attend_packed(x, None, starts, starts, self.causal))
        q, k, v = attention.project(x, attention.pack("qkv"))
        return attention.out_proj(attention.attend(q, k, v, context.bias))

    def _attend_source(self, x: Tensor, context: Context) -> Tensor:
        attention = self.encoder_attn
        if context.cache:
            if context.alignments is not None and isinstance(context.cache, BeamCache):
                context.alignments.append(context.cache.alignment(attention, x))
            return attention.out_proj(context.cache.attend_source(attention, x))
        assert context.source is not None
        if context.starts is not None:
            mixed = attention.attend_packed(x, context.source, context.starts, context.source_starts, False)
            return attention.out_proj(mixed)
        (q,) = attention.project(x, attention.pack("q"))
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


def _xavier(inputs: int, outputs: int) -> Linear:
    """As Shen et al. start their feed-forward layers. fairseq's start at about half this scale."""
    layer = Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
