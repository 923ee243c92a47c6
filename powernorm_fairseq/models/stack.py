"""What an encoder and a decoder share: embeddings, layers and the final norm."""

import contextlib
from typing import Any

import torch
import torch.nn.functional as F
from fairseq import utils
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from ..kernels.backends import own_loops
from ..norms.registry import sited_norms
from ..norms.signature import mark
from ..registry import is_built_in
from .attention import attention_bias
from .config import SharedOptions, Stack
from .dropout import Dropout
from .layer import Context, Layer
from .packing import Packing
from .sites import Sites

# Not cuDNN's attention, which builds a plan for every new shape, and nearly every batch has a new shape.
GPU_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def embedding(entries: int, width: int, pad: int) -> nn.Embedding:
    table = nn.Embedding(entries, width, pad)
    nn.init.normal_(table.weight, std=width**-0.5)
    nn.init.zeros_(table.weight[pad])
    return table


def hide_padding(padding: Tensor | None, like: Tensor) -> Tensor | None:
    """[B, S] → an attention bias [B, 1, 1, S]"""
    return None if padding is None else attention_bias(padding[:, None, None], like)


def unless_empty(padding: Tensor) -> Tensor | None:
    """None if nothing is padded. On a GPU, finding that out would cost more than the mask does."""
    return padding if padding.is_cuda or padding.any() else None


class Positions(nn.Module):
    """Learned or sinusoidal. Padding takes up no position."""

    weight: Tensor

    def __init__(self, stack: Stack, pad: int) -> None:
        super().__init__()
        self.pad, self.limit = pad, stack.max_positions
        entries = self.limit + pad + 1
        if stack.learned_pos:
            self.weight = embedding(entries, stack.width, pad).weight
        else:
            sinusoids = SinusoidalPositionalEmbedding.get_embedding(entries, stack.width, pad)
            self.register_buffer("weight", sinusoids, persistent=False)

    def forward(self, tokens: Tensor, start: int) -> Tensor:
        """tokens: [B, T]. Returns [B, T − start, C]."""
        if tokens.shape[1] > self.limit:
            raise ValueError(f"An input of {tokens.shape[1]} tokens is longer than the model's {self.limit} positions.")
        return F.embedding(utils.make_positions(tokens, self.pad)[:, start:], self.weight, self.pad)


class LayerStack(nn.Module):
    """A mixin for fairseq's encoder and decoder classes."""

    def build(
        self, cfg: SharedOptions, stack: Stack, embed_tokens: nn.Module, pad: int, source_width: int | None = None
    ) -> None:
        self.register_buffer("version", torch.tensor([3.0]))  # fairseq's own transformer looks for it
        self.stack, self.pad, self.recompute = stack, pad, cfg.checkpoint_activations
        self.embed_tokens = embed_tokens
        self.embed_scale = 1.0 if cfg.no_scale_embedding else stack.width**0.5
        self.embed_positions = Positions(stack, pad)
        sites = Sites(cfg, stack)
        self.layernorm_embedding = sites.norm(stack.norm, "embedding", 0) if cfg.layernorm_embedding else None
        self.dropout = Dropout(cfg.dropout)
        depths = range(1, stack.layers + 1)
        self.layers = nn.ModuleList(Layer(cfg, sites, depth, source_width) for depth in depths)
        self.layer_norm = sites.norm(stack.final_norm, "final", depths.stop) if sites.placement.final_norm else None
        if "in_fairseq" not in vars(sites.placement):  # its checkpoints must not pass for another placement's
            mark(self, f"placement_{cfg.placement}")
        # A user's own `forward` may rely on the layout [B, T, C].
        classes: set[Any] = {sites.placement, *map(type, sited_norms(self).values())}
        self.can_pack = all(is_built_in(cls.forward) for cls in classes)

    def embed(self, tokens: Tensor, start: int = 0) -> tuple[Tensor, Tensor | None]:
        """tokens: [B, T]. Returns the input [B, T − start, C] and its padding mask."""
        with torch.autocast(tokens.device.type, enabled=False):  # fairseq's adaptive input fails under it
            words = self.embed_tokens(tokens[:, start:])
        return self.add_positions(words, tokens, start)

    def add_positions(self, words: Tensor, tokens: Tensor, start: int = 0) -> tuple[Tensor, Tensor | None]:
        """The rest of `embed`, given the words' vectors [B, T − start, C]."""
        padding = unless_empty(tokens[:, start:].eq(self.pad))
        x = torch.add(self.embed_positions(tokens, start), words, alpha=self.embed_scale)
        if self.layernorm_embedding is not None:
            x = self.layernorm_embedding(x, padding)
        return self.dropout(x), padding

    def packs(self, x: Tensor) -> bool:
        return self.can_pack and own_loops("cpu_attention", x, self.training) is not None

    def encode(self, x: Tensor, padding: Tensor | None) -> Tensor:
        """For a stack that sees its whole input, and nothing else."""
        if self.packs(x):
            return self.transform_packed(x, padding)
        return self.transform(x, Context(padding, hide_padding(padding, x)))

    def transform_packed(
        self, x: Tensor, padding: Tensor | None, source: Tensor | None = None, source_padding: Tensor | None = None
    ) -> Tensor:
        """As `transform`, but the layers are given the real tokens alone."""
        packing = Packing.of(x, padding)
        context = Context(packing.padding, None, starts=packing.starts)
        if source is not None:
            sources = Packing.of(source, source_padding)
            context = context._replace(source=sources.pack(source), source_starts=sources.starts)
        return packing.unpack(self.transform(packing.pack(x), context))

    def transform(self, x: Tensor, context: Context) -> Tensor:
        with sdpa_kernel(GPU_ATTENTION) if x.is_cuda else contextlib.nullcontext():
            for layer in self.layers:
                if self.training and self.stack.layerdrop and torch.rand(()) < self.stack.layerdrop:
                    continue
                if self.training and self.recompute:
                    x = checkpoint(layer, x, context, use_reentrant=False)
                else:
                    x = layer(x, context)
        return x if self.layer_norm is None else self.layer_norm(x, context.padding)

    def max_positions(self) -> int:
        return self.stack.max_positions
