"""`--task labelling`: classification and tagging. `fairseq-generate --scoring labels` prints a model's labels.

fairseq's own sentence_prediction takes only one label a text, and has no command that prints predictions.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary, FairseqDataset, data_utils
from fairseq.dataclass import FairseqDataclass
from fairseq.scoring import BaseScorer, register_scorer
from fairseq.tasks import FairseqTask, register_task
from omegaconf import MISSING
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..labelling_format import DESCRIPTION, FEATURE_DICTIONARY
from ..models.config import option


@dataclass
class LabellingConfig(FairseqDataclass):
    data: str = option(MISSING, "a data-bin from `powernorm prepare imdb` or `conll2003`")
    max_words: int = option(512, "of a longer text to classify, only the start and the end are read")


@register_task("labelling", dataclass=LabellingConfig)
class Labelling(FairseqTask):
    def __init__(self, cfg: LabellingConfig, **unused: Any) -> None:
        super().__init__(cfg)
        self.folder = Path(cfg.data)
        description = json.loads((self.folder / DESCRIPTION).read_text(encoding="utf-8"))
        self.per_word, self.features_in_a_word = description["per_word"], description["features_in_a_word"]
        self.features = Dictionary.load(str(self.folder / FEATURE_DICTIONARY))
        self.labels = Dictionary.load(str(self.folder / "dict.txt"))

    @property
    def target_dictionary(self) -> Dictionary:
        return self.labels

    def load_dataset(self, split: str, task_cfg: Any = None, **unused: Any) -> None:
        """In generation, `task_cfg` is training's."""
        features, labels = (
            data_utils.load_indexed_dataset(str(self.folder / name)) for name in (f"{split}.features", split)
        )
        if features is None or labels is None:
            raise FileNotFoundError(f"Dataset not found: {split} ({self.folder})")
        limit = None if self.per_word else (task_cfg or self.cfg).max_words
        if limit is not None and limit < 1:
            raise ValueError(f"--max-words must be positive, not {limit}.")
        training = split.startswith("train")
        self.datasets[split] = Examples(features, labels, self.features_in_a_word, limit, self.labels.pad(), training)

    def build_generator(self, *arguments: Any, **options: Any) -> "Labelling":
        return self  # there is nothing to search

    @torch.no_grad()
    def generate(self, models: list[Any], sample: dict[str, Any], **unused: Any) -> list[list[dict[str, Any]]]:
        probabilities = torch.stack([m.get_normalized_probs(m(**sample["net_input"]), False) for m in models]).mean(0)
        best, labels = probabilities[:, :, self.labels.nspecial :].max(2)  # [B, L]
        counts = sample["target"].ne(self.labels.pad()).sum(1).tolist()
        return [
            [{"tokens": row[:n], "score": scores[:n].mean(), "positional_scores": scores[:n], "alignment": None}]
            for row, scores, n in zip((labels + self.labels.nspecial).cpu(), best.log().cpu(), counts, strict=True)
        ]

    @property
    def eos(self) -> int:
        """`fairseq-generate` asks its generator."""
        return self.labels.eos()


def both_ends(words: Tensor, limit: int) -> Tensor:
    """At most `limit` of them."""
    return words if len(words) <= limit else torch.cat([words[: limit // 2], words[limit // 2 - limit :]])


class Examples(FairseqDataset):
    """A stored line has `stride` features for each word, and then an end mark, which is left out here."""

    def __init__(self, features: Any, labels: Any, stride: int, limit: int | None, pad: int, training: bool) -> None:
        self.features, self.labels, self.stride, self.pad, self.training = features, labels, stride, pad, training
        self.sizes = ((features.sizes - 1) // stride).clip(1, limit)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> tuple[int, Tensor, Tensor]:
        words = self.features[index][:-1].view(-1, self.stride)  # [T, K]
        return index, both_ends(words, self.sizes[index]), self.labels[index][:-1]

    def size(self, index: int) -> int:
        return self.sizes[index]

    num_tokens = size

    def ordered_indices(self) -> np.ndarray:
        """Training batches are random samples. Grouped by length, their statistics would differ for that reason."""
        order = np.random.permutation(len(self))
        return order if self.training else order[self.sizes[order].argsort(kind="stable")]

    def collater(self, examples: list[tuple[int, Tensor, Tensor]]) -> dict[str, Any]:
        if not examples:
            return {}
        indices, words, labels = map(list, zip(*examples, strict=True))
        return {
            "id": torch.tensor(indices),
            "nsentences": len(examples),
            "ntokens": sum(map(len, words)),
            "net_input": {"src_tokens": pad_sequence(words, True, self.pad)},  # [B, T, K]
            "target": pad_sequence(labels, True, self.pad),  # [B, 1 or T]
        }


@register_scorer("labels", dataclass=FairseqDataclass)
class LabelScorer(BaseScorer):
    def score(self) -> float:
        return 100 * float(np.mean(np.array(" ".join(self.ref).split()) == np.array(" ".join(self.pred).split())))

    def result_string(self) -> str:
        return f"{self.score():.2f}% of the labels are right"
