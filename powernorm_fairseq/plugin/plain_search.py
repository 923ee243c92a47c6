"""Plain beam search on a CPU. It finds what fairseq's generator finds, which keeps every other option.

B is the number of sentences still searched, K the beam's size and V the vocabulary's.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch
from fairseq.sequence_generator import SequenceGenerator

from ..kernels import backends
from ..kernels.linear import usual_rows, weights_held_still
from ..models.translation import TranslationModel

Hypotheses = list[list[dict[str, torch.Tensor]]]  # for each sentence, the best first


def with_plain_search(generator: Any, stock: Callable[..., Hypotheses], sample: Any, *rest: Any, **options: Any) -> Any:
    """A wrapper for the generator's `_generate`."""
    asks_for_more = rest or any(value is not None for value in options.values())
    loops = None if asks_for_more else _loops_for(generator)
    with weights_held_still():
        found = loops and _Search(generator, loops, sample["net_input"]["src_tokens"]).run()
    return found or stock(sample, *rest, **options)


def _loops_for(generator: Any) -> ModuleType | None:
    model, *others = generator.model.models
    if type(generator) is not SequenceGenerator or others or type(model) is not TranslationModel:
        return None
    suppressed = getattr(generator, "token_indices_to_suppress", None)  # not in every fairseq
    extras = generator.lm_model, generator.repeat_ngram_blocker, suppressed, model.decoder.adaptive_softmax
    if any(extra is not None for extra in extras) or generator.match_source_len or generator.temperature != 1:
        return None
    weight = model.decoder.output_projection.weight
    return backends.search_loops("cpu_softmax", weight)


class _Search:
    def __init__(self, generator: Any, loops: ModuleType, source: torch.Tensor) -> None:
        self.generator, self.loops, self.source = generator, loops, source
        self.model, self.beams, self.eos = generator.model.models[0], generator.beam_size, generator.eos
        self.max_len = min(int(generator.max_len_a * source.shape[1] + generator.max_len_b), generator.max_len - 1)
        self.finished: Hypotheses = [[] for _ in source]

    def run(self) -> Hypotheses | None:
        """None if a beam runs out of finite candidates, or the limits on length are at odds: fairseq then decides."""
        if self.generator.min_len > self.max_len:
            return None
        decoder, state = self.model.decoder, {}  # type: ignore[var-annotated]
        sentences = np.arange(len(self.source))  # [B]
        # At first each sentence has one beam.
        tokens = np.full((len(sentences), 1), self.eos)  # [B·K, step + 1]
        scores = np.zeros((len(sentences), 1), np.float32)  # likewise; the running total at each token
        encoded = self.model.encoder.reorder_encoder_out(self.model.encoder(self.source), _filled(sentences))
        for step in range(self.max_len + 1):
            inputs = torch.from_numpy(tokens)[_filled(np.arange(len(tokens)))]
            logits, so_far = decoder(inputs, encoded, state)[0].squeeze(1), scores[:, -1].reshape(len(sentences), -1)
            totals, numbers = self.loops.best_candidates(logits, so_far.copy(), self._penalties(step), 2 * self.beams)
            if not np.isfinite(totals[:, : self.beams if step == self.max_len else None]).all():
                return None
            rows, words = np.divmod(numbers, logits.shape[1])  # [B, 2K]
            rows += np.arange(len(sentences))[:, None] * so_far.shape[1]
            ends = words == self.eos
            for place, rank in zip(*ends[:, : self.beams].nonzero(), strict=True):
                row = rows[place, rank]
                self._finish(sentences[place], tokens[row], scores[row], totals[place, rank])
            going_on = np.array([len(self.finished[sentence]) < self.beams for sentence in sentences])
            if not going_on.any():
                break
            # Of 2K candidates at most K end, so K are left.
            chosen = going_on[:, None] & ~ends & ((~ends).cumsum(1) <= self.beams)
            sentences, order = sentences[going_on], rows[chosen]
            tokens = np.column_stack([tokens[order], words[chosen]])
            scores = np.column_stack([scores[order], totals[chosen]])
            decoder.reorder_incremental_state(state, _filled(order))
        return [sorted(found, key=lambda hypothesis: -hypothesis["score"].item()) for found in self.finished]

    def _penalties(self, step: int) -> Any:
        """[V]"""
        generator = self.generator
        penalties = np.full(generator.vocab_size, np.inf if step == self.max_len else 0, np.float32)
        penalties[generator.pad] = np.inf
        penalties[generator.unk] += generator.unk_penalty
        penalties[self.eos] = np.inf if step < generator.min_len else 0
        return penalties

    def _finish(self, sentence: int, tokens: Any, scores: Any, total: np.float32) -> None:
        if len(self.finished[sentence]) < self.beams:
            length = len(tokens) ** self.generator.len_penalty if self.generator.normalize_scores else 1
            tokens, scores = np.append(tokens[1:], self.eos), np.append(scores[1:], total) - scores
            values = {"tokens": tokens, "score": np.asarray(total / np.float32(length)), "positional_scores": scores}
            hypothesis = {name: torch.from_numpy(value) for name, value in values.items()}
            self.finished[sentence].append(hypothesis | dict.fromkeys(["attention", "alignment"], torch.empty(0)))


def _filled(rows: Any) -> torch.Tensor:
    """With copies of the first row at the end, so that the products have one of a few shapes."""
    return torch.from_numpy(np.concatenate([rows, np.repeat(rows[:1], usual_rows(len(rows)) - len(rows))]))
