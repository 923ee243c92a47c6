"""The decoder's keys and values during search, laid out so that a step copies none of them.

Search reorders its hypotheses at every step, but only among the K beams of each sentence. So a sentence
keeps every key that any of its beams has written, in the order written, and each beam is shown only its
own ancestors by an attention bias: reordering moves the bias alone. The source's keys are kept once per
sentence, not once per beam. Finished sentences stay in place until enough have gathered to be worth a copy.

G is the number of sentences held, H the heads, D their width, S the source length and t the steps so far.
"""

import torch
from torch import Tensor

from .attention import Attention, Packed, attention_bias

FIRST_CAPACITY = 16  # steps; it doubles when full
MIN_LIVE_SHARE = 0.75


class BeamCache:
    def __init__(self, sentences: int, beams: int, like: Tensor) -> None:
        self.beams = beams
        self.held = sentences
        self.live: Tensor | None = None  # which of the sentences held are still searched; None = all
        self.history_bias = like.new_zeros(sentences, beams, 0)  # [live, K, t·K]
        self.other_beams = ~torch.eye(beams, dtype=torch.bool, device=like.device)  # [K, K]
        self.packed: dict[Attention, Packed] = {}
        self.history: dict[Attention, list[Tensor]] = {}  # keys and values, [G, H, capacity·K, D]
        self.source: dict[Attention, list[Tensor]] = {}  # keys and values, [G, H, S, D]
        self.source_bias: Tensor | None = None  # [G, 1, 1, S]
        self.step_bias = self.history_bias  # [G, 1, K, t·K]

    def begin_step(self, padding: Tensor | None) -> None:
        """padding: [live·K, 1], for the tokens of this step."""
        hidden = self.other_beams.expand(len(self.history_bias), -1, -1)
        if padding is not None:
            hidden = hidden | padding.view(-1, 1, self.beams)
        self.history_bias = torch.cat([self.history_bias, attention_bias(hidden, self.history_bias)], dim=2)
        self.step_bias = self._to_held(self.history_bias)[:, None]

    def attend_history(self, attention: Attention, x: Tensor) -> Tensor:
        """Self-attention for one step. x and the result: [live·K, 1, C]."""
        if attention not in self.packed:
            self.packed[attention] = attention.pack("qkv")
        q, *new = map(self._to_held, attention.project(self._by_sentence(x), self.packed[attention]))  # [G, H, K, D]
        end = self.history_bias.shape[2]
        start = end - self.beams
        stores = self.history.setdefault(attention, [part[:, :, :0] for part in new])
        for index, part in enumerate(new):
            if stores[index].shape[2] < end:
                larger = part.new_empty(*part.shape[:2], max(2 * start, FIRST_CAPACITY * self.beams), part.shape[3])
                larger[:, :, :start] = stores[index]
                stores[index] = larger
            stores[index][:, :, start:end] = part
        k, v = (store[:, :, :end] for store in stores)
        return self._to_rows(attention.attend(q, k, v, self.step_bias))

    def attend_source(self, attention: Attention, x: Tensor) -> Tensor:
        """Attention to the source for one step. x and the result: [live·K, 1, C]."""
        k, v = self.source[attention]
        return self._to_rows(attention.attend(self._queries(attention, x), k, v, self.source_bias))

    def alignment(self, attention: Attention, x: Tensor) -> Tensor:
        """[live·K, 1, S]"""
        weights = attention.weights(self._queries(attention, x), self.source[attention][0], self.source_bias)
        return self._to_rows(weights.mean(1))

    def reorder(self, new_order: Tensor) -> None:
        """new_order: for each new hypothesis, the row of the one that it continues."""
        sentences = new_order[:: self.beams] // self.beams
        self.history_bias = self.history_bias.flatten(0, 1)[new_order].unflatten(0, (-1, self.beams))
        held = sentences if self.live is None else self.live[sentences]
        # Rows that search was not known to group into beams can also be repeated or swapped.
        if len(held) < MIN_LIVE_SHARE * self.held or bool((held.diff() <= 0).any()):
            for stores in (*self.history.values(), *self.source.values()):
                stores[:] = [store.index_select(0, held) for store in stores]
            if self.source_bias is not None:
                self.source_bias = self.source_bias[held]
            self.held = len(held)
        self.live = None if len(held) == self.held else held

    def _queries(self, attention: Attention, x: Tensor) -> Tensor:
        return self._to_held(attention.project(self._by_sentence(x), attention.pack("q"))[0])

    def _by_sentence(self, x: Tensor) -> Tensor:
        return x.reshape(-1, self.beams, x.shape[-1])

    def _to_held(self, x: Tensor) -> Tensor:
        """[live, ...] → [G, ...]"""
        return x if self.live is None else x.new_zeros(self.held, *x.shape[1:]).index_copy_(0, self.live, x)

    def _to_rows(self, x: Tensor) -> Tensor:
        """[G, K, C] → [live·K, 1, C]"""
        return (x if self.live is None else x.index_select(0, self.live)).reshape(-1, 1, x.shape[-1])
