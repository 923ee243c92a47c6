"""A batch's real tokens end to end, so that on a CPU its padding costs nothing."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.linear import usual_rows


class Packing(NamedTuple):
    shape: tuple[int, int]  # B and T
    places: Tensor | None  # of the real tokens among all B·T: [N]. None if all are real
    starts: Any  # each sentence's first row, and then N: a NumPy array [B + 1]
    padding: Tensor | None  # the filler rows after the last sentence: [1, N + filler]

    @staticmethod
    def of(x: Tensor, padding: Tensor | None) -> "Packing":
        """x: [B, T, C]. padding: [B, T]."""
        sentences, length = x.shape[:2]
        lengths = torch.full((sentences,), length) if padding is None else length - padding.sum(1)
        starts = F.pad(lengths.cumsum(0), (1, 0)).numpy()
        places = None if padding is None else padding.logical_not().flatten().nonzero().squeeze(1)
        count = int(starts[-1])
        filler = torch.arange(usual_rows(count))[None] >= count if usual_rows(count) > count else None
        return Packing((sentences, length), places, starts, filler)

    def pack(self, x: Tensor) -> Tensor:
        """[B, T, C] → [1, N + filler, C]"""
        rows = x.flatten(0, 1) if self.places is None else x.flatten(0, 1).index_select(0, self.places)
        return (rows if self.padding is None else F.pad(rows, (0, 0, 0, self.padding.shape[1] - len(rows))))[None]

    def unpack(self, x: Tensor) -> Tensor:
        """[1, N + filler, C] → [B, T, C], with zeros for padding"""
        rows = x.squeeze(0) if self.padding is None else x[0, : self.starts[-1]]
        if self.places is not None:
            rows = rows.new_zeros(self.shape[0] * self.shape[1], rows.shape[1]).index_copy_(0, self.places, rows)
        return rows.unflatten(0, self.shape)
