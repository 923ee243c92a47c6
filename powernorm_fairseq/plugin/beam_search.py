"""fairseq's beam search, with a cheaper way to find each step's best candidates."""

from typing import Any

import torch
from fairseq.search import BeamSearch
from torch import Tensor

BLOCK = 64  # words


class TwoStageBeamSearch(BeamSearch):
    """The k best candidates lie in the k blocks with the highest maxima, and a maximum is far cheaper than a top-k."""

    def step(self, step: int, lprobs: Tensor, scores: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, ...]:
        """lprobs: [B, K, V]. scores: [B, K, step]. Returns the best 2K candidates' scores, words and beams."""
        sentences, beams, words = lprobs.shape
        wanted, whole = 2 * beams, words // BLOCK
        if step == 0 or options or whole < wanted or not lprobs.is_cpu:
            return super().step(step, lprobs, scores, *arguments, **options)
        so_far = scores[:, :, step - 1, None]  # [B, K, 1]
        maxima = lprobs[:, :, : whole * BLOCK].unflatten(2, (whole, BLOCK)).amax(3) + so_far
        best = maxima.flatten(1).topk(wanted).indices  # [B, 2K]
        # Candidates are numbered beam·V + word. Those past the last whole block are always looked at.
        starts = best // whole * words + best % whole * BLOCK
        rest = (torch.arange(beams)[:, None] * words + torch.arange(whole * BLOCK, words)).flatten()
        candidates = torch.cat([(starts[:, :, None] + torch.arange(BLOCK)).flatten(1), rest.expand(sentences, -1)], 1)
        totals = lprobs.flatten(1).gather(1, candidates) + so_far[:, :, 0].gather(1, candidates // words)
        top = totals.topk(wanted)
        chosen = candidates.gather(1, top.indices)
        return top.values, chosen % words, chosen // words
