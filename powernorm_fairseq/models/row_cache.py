"""The decoder's keys and values during search on a CPU. They never move: each hypothesis lists the rows it sees.

R is the number of hypotheses, S the source length, t the steps so far and C the width.
"""

from types import ModuleType

import torch
from torch import Tensor

from .attention import Attention, Packed

SPARE_STEPS = 32  # a full history grows by these, or doubles if that is more


class RowCache:
    def __init__(self, loops: ModuleType, hypotheses: int) -> None:
        self.loops = loops
        self.packed: dict[Attention, Packed] = {}
        self.history: dict[Attention, Tensor] = {}  # every step's keys and values, one after another: [capacity, 2C]
        self.written = 0  # rows of each history
        self.ancestors = torch.zeros(hypotheses, 0, dtype=torch.long)  # [R, t]; −1 hides a row
        self.source: dict[Attention, Tensor] = {}  # [B·S, 2C]
        self.source_rows = self.ancestors  # [R, S]

    def read_source(self, attentions: list[Attention], source: Tensor, padding: Tensor, sentences: Tensor) -> None:
        """source: [B, S, C]. padding: [B, S]. sentences: [R], the one that each hypothesis translates."""
        self.source = {each: each.projected(source.flatten(0, 1), each.pack("kv")) for each in attentions}
        self.source_rows = torch.arange(padding.numel()).view_as(padding).masked_fill(padding, -1)[sentences]

    def begin_step(self, padding: Tensor | None) -> None:
        """padding: [R, 1], for the tokens of this step."""
        new = torch.arange(self.written, self.written + len(self.ancestors))[:, None]
        self.ancestors = torch.cat([self.ancestors, new if padding is None else new.masked_fill(padding, -1)], dim=1)
        self.written += len(new)

    def attend_history(self, attention: Attention, x: Tensor) -> Tensor:
        """Self-attention for one step. x and the result: [R, 1, C]."""
        if attention not in self.packed:
            self.packed[attention] = attention.pack("qkv")
        qkv, start = attention.projected(x.squeeze(1), self.packed[attention]), self.written - len(x)
        store = self.history.get(attention, qkv[:0, attention.width :])
        if len(store) < self.written:
            self.history[attention] = store.new_empty(start + max(start, SPARE_STEPS * len(x)), store.shape[1])
            self.history[attention][:start] = store[:start]
        self.history[attention][start : self.written] = qkv[:, attention.width :]
        return self._attend(attention, qkv, self.history[attention], self.ancestors)

    def attend_source(self, attention: Attention, x: Tensor) -> Tensor:
        """Attention to the source for one step. x and the result: [R, 1, C]."""
        queries = attention.projected(x.squeeze(1), attention.pack("q"))
        return self._attend(attention, queries, self.source[attention], self.source_rows)

    def reorder(self, new_order: Tensor) -> None:
        """new_order: for each new hypothesis, the row of the one that it continues."""
        self.ancestors, self.source_rows = (
            rows.index_select(0, new_order) for rows in (self.ancestors, self.source_rows)
        )

    def _attend(self, attention: Attention, queries: Tensor, memory: Tensor, visible: Tensor) -> Tensor:
        return self.loops.attend_rows(queries, memory, visible, attention.width, attention.heads)[:, None]
