"""The causal stack, of a translation model or a language model."""

from collections.abc import Callable
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqIncrementalDecoder
from fairseq.modules import AdaptiveInput, AdaptiveSoftmax
from torch import Tensor, nn

from ..kernels.backends import search_loops
from ..kernels.linear import Linear
from .attention import attention_bias
from .beam_cache import BeamCache
from .config import LanguageModelConfig, Stack
from .layer import Context
from .row_cache import RowCache
from .stack import LayerStack, embedding, hide_padding, unless_empty

EncoderOut = dict[str, list[Tensor]]


class Decoder(LayerStack, FairseqIncrementalDecoder):
    get_incremental_state: Callable[..., BeamCache | RowCache | None]  # fairseq adds these two by a decorator
    set_incremental_state: Callable[..., Any]

    def __init__(
        self,
        cfg: LanguageModelConfig,
        stack: Stack,
        dictionary: Dictionary,
        shared_embedding: nn.Module | None = None,
        source_width: int | None = None,
    ) -> None:
        super().__init__(dictionary)
        words, pad, width, factor = len(dictionary), dictionary.pad(), stack.width, cfg.adaptive_softmax_factor
        tied = cfg.share_decoder_input_output_embed or shared_embedding is not None
        cutoffs = usable_cutoffs(cfg.adaptive_softmax_cutoff, words)
        if cutoffs and shared_embedding is not None:
            raise ValueError("--share-all-embeddings cannot be combined with an adaptive softmax.")
        if cutoffs and tied:
            embed_tokens = AdaptiveInput(words, pad, width, factor, width, cutoffs)
        else:
            embed_tokens = shared_embedding or embedding(words, width, pad)
        self.build(cfg, stack, embed_tokens, pad, source_width)
        self.wants_alignment = False
        if cutoffs:
            inputs = embed_tokens if tied else None
            self.adaptive_softmax = AdaptiveSoftmax(words, width, cutoffs, 0.0, factor, adaptive_inputs=inputs)
            for name, buffer in self.named_buffers():
                if name.endswith("_float_tensor"):  # fairseq leaves whatever was in memory, and stores it
                    buffer.zero_()
        else:
            self.output_projection = Linear(width, words, bias=False)
            if tied:
                self.output_projection.weight = embed_tokens.weight
            else:
                nn.init.normal_(self.output_projection.weight, std=width**-0.5)

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut | None = None,
        incremental_state: dict[str, Any] | None = None,
        features_only: bool = False,
        **unused: Any,
    ) -> tuple[Tensor, dict[str, Any]]:
        features, extra = self.extract_features(prev_output_tokens, encoder_out, incremental_state)
        return features if features_only else self.output_layer(features), extra

    def extract_features(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut | None = None,
        incremental_state: dict[str, Any] | None = None,
        **unused: Any,
    ) -> tuple[Tensor, dict[str, Any]]:
        """prev_output_tokens: [B, T]. Returns [B, T, C], or during search the last position's [B, 1, C]."""
        if incremental_state is None:
            x, padding = self.embed(prev_output_tokens)
            if self.packs(x) and not self.wants_alignment:
                source = _source(encoder_out, *encoder_out["rows"]) if encoder_out else ()
                return self.transform_packed(x, padding, *source), {"attn": None}
            context = self._whole_context(x, padding, encoder_out)
        else:
            x, padding = self.embed(prev_output_tokens, start=prev_output_tokens.shape[1] - 1)
            cache = self.get_incremental_state(incremental_state, "cache") or self._new_cache(x, encoder_out)
            self.set_incremental_state(incremental_state, "cache", cache)
            cache.begin_step(padding)
            context = Context(padding, None, cache=cache)
        alignments: list[Tensor] = []
        x = self.transform(x, context._replace(alignments=alignments) if self.wants_alignment else context)
        return x, {"attn": alignments[-1:] or None}

    def output_layer(self, features: Tensor, **unused: Any) -> Tensor:
        return features if self.adaptive_softmax is not None else self.output_projection(features)

    def reorder_incremental_state_scripting(self, incremental_state: dict[str, Any], new_order: Tensor) -> None:
        if cache := self.get_incremental_state(incremental_state, "cache"):
            cache.reorder(new_order)

    reorder_incremental_state = reorder_incremental_state_scripting

    def _whole_context(self, x: Tensor, padding: Tensor | None, encoder_out: EncoderOut | None) -> Context:
        hidden = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)[None, None]
        bias = attention_bias(hidden if padding is None else hidden | padding[:, None, None], x)
        if encoder_out is None:
            return Context(padding, bias)
        source, source_padding = _source(encoder_out, *encoder_out["rows"])
        return Context(padding, bias, source, hide_padding(source_padding, source))

    def _new_cache(self, x: Tensor, encoder_out: EncoderOut | None) -> BeamCache | RowCache:
        first: Any = self.layers[0]
        loops = search_loops("cpu_attention", first.self_attn.q_proj.weight)
        if loops is None or self.wants_alignment or first.self_attn.dropout.rate:
            return self._new_beam_cache(x, encoder_out)
        cache = RowCache(loops, len(x))
        if encoder_out is not None:
            attentions: list[Any] = [layer.encoder_attn for layer in self.layers]
            sentences = encoder_out["rows"][0] if encoder_out["rows"] else torch.arange(len(x))
            cache.read_source(attentions, _source(encoder_out)[0], encoder_out["encoder_padding_mask"][0], sentences)
        return cache

    def _new_beam_cache(self, x: Tensor, encoder_out: EncoderOut | None) -> BeamCache:
        if encoder_out is None:
            return BeamCache(len(x), 1, x)
        # Beam search starts by repeating each sentence K times. Any other order is taken as beams of one.
        rows = encoder_out["rows"][0] if encoder_out["rows"] else torch.arange(len(x), device=x.device)
        beams = max(len(rows) // len(encoder_out["encoder_padding_mask"][0]), 1)
        if not torch.equal(rows, rows[::beams].repeat_interleave(beams)):
            beams = 1
        cache = BeamCache(len(rows) // beams, beams, x)
        source, padding = _source(encoder_out, rows[::beams])
        cache.source_bias = hide_padding(padding, source)
        for layer in self.layers:
            attention: Any = layer.encoder_attn
            cache.source[attention] = [part.contiguous() for part in attention.project(source, attention.pack("kv"))]
        return cache


def _source(encoder_out: EncoderOut, rows: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
    """The encoder's output [B, S, C] and its padding mask, for the given sentences."""
    source, padding = encoder_out["encoder_out"][0].transpose(0, 1), encoder_out["encoder_padding_mask"][0]
    if rows is not None:
        source, padding = source[rows], padding[rows]
    return source, unless_empty(padding)


def usable_cutoffs(text: str | None, words: int) -> list[int]:
    """Cutoffs beyond the vocabulary are left out, so that one recipe serves corpora of any size."""
    if not text:
        return []
    return [cutoff for cutoff in map(int, text.split(",")) if cutoff < words] or [words // 2]
