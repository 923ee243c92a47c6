"""`--criterion fused_cross_entropy`: fairseq's label-smoothed cross-entropy, without its tokens × vocabulary."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor, nn

from ..kernels.linear import linear, usual_rows
from ..kernels.projected_loss import projected_loss
from ..models.config import option
from .cuda_graphs import GraphedLoss
from .labelling import Labelling
from .update_hook import hook_of

Cluster = tuple[Tensor, Tensor, Tensor, Tensor]


@dataclass
class FusedCrossEntropyConfig(FairseqDataclass):
    label_smoothing: float = option(0.0, "the share of each target's probability that goes to the other words")
    no_cuda_graphs: bool = option(False, "launch each GPU kernel from Python, instead of replaying recorded batches")
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("fused_cross_entropy", dataclass=FusedCrossEntropyConfig)
class FusedCrossEntropy(LabelSmoothedCrossEntropyCriterion):
    def __init__(self, task: Any, sentence_avg: bool, label_smoothing: float, no_cuda_graphs: bool = False) -> None:
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"--label-smoothing must be in [0, 1), not {label_smoothing}.")
        if hook_of(task) is None or isinstance(task, Labelling):
            raise ValueError("fused_cross_entropy needs a transformer_pn or transformer_lm_pn architecture.")
        super().__init__(task, sentence_avg, label_smoothing)
        self.use_graphs = not no_cuda_graphs

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Tensor, int, dict[str, Any]]:
        adaptive = model.decoder.adaptive_softmax is not None
        if adaptive and self.eps:
            raise ValueError("An adaptive softmax takes no label smoothing.")
        if not reduce:
            return super().forward(model, sample, reduce)
        inputs = {**sample["net_input"], "target": sample["target"]}
        # Only under fairseq's trainer, whose hook keeps what the norms read at fixed addresses.
        hook = self.task.update_hook
        if self.use_graphs and not adaptive and model.training and sample["target"].is_cuda and model is hook.model:
            hook.graphs = hook.graphs or GraphedLoss(model, hook.updates, self._loss, self.padding_idx)
            loss, nll = hook.graphs(inputs, needs_hooks=bool(hook.recorder and hook.recorder.is_watching))
        else:
            loss, nll = self._loss(model, inputs)
        sentences, tokens = len(sample["target"]), sample["ntokens"]
        size = sentences if self.sentence_avg else tokens
        log = {"loss": loss.detach(), "nll_loss": nll, "ntokens": tokens, "nsentences": sentences, "sample_size": size}
        return loss, size, log

    def _loss(self, model: Any, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        features, _ = model(**{key: value for key, value in inputs.items() if key != "target"}, features_only=True)
        features, target, updates = features.flatten(0, 1), inputs["target"].flatten(), self.task.update_hook.updates
        real, scale = target.ne(self.padding_idx), updates.loss_scale if updates else None
        with model.autocast(features.device):
            if (softmax := model.decoder.adaptive_softmax) is None:
                return projected_loss(features, model.decoder.output_projection.weight, target, real, self.eps, scale)
            losses = [projected_loss(*part, 0.0, scale)[0] for part in _clusters(softmax, features, target, real)]
        loss = torch.stack(losses).sum()
        return loss, loss.detach()


def _clusters(softmax: Any, features: Tensor, target: Tensor, real: Tensor) -> Iterator[Cluster]:
    """An adaptive softmax as several plain ones: the features, weight, targets and real rows of each.

    fairseq's own loss skips the second word of every cluster but the first, which has the padding's number there.
    """
    cutoffs, head = softmax.cutoff, softmax.head
    weight = head.weight if isinstance(head, nn.Linear) else torch.cat([head.word_proj.weight, head.class_proj.weight])
    cluster = torch.bucketize(target, target.new_tensor(cutoffs), right=True)  # 0 for the head's own words
    yield features, weight, torch.where(cluster > 0, cutoffs[0] + cluster - 1, target), real
    for number, (projection, _, words) in enumerate(softmax.tail):
        members = cluster.eq(number + 1)
        if count := int(members.sum()):
            rows = members.argsort(descending=True, stable=True)[: usual_rows(count)]
            within = (target[rows] - cutoffs[number]) * members[rows]
            yield linear(features.index_select(0, rows), projection.weight), words.weight, within, members[rows]
