"""`--criterion fused_cross_entropy`: fairseq's label-smoothed cross-entropy, without its tokens × vocabulary."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor

from ..kernels.projected_loss import projected_loss
from ..models.config import option
from .cuda_graphs import GraphedLoss
from .labelling import Labelling
from .update_hook import hook_of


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
        if model.decoder.adaptive_softmax is not None:
            raise ValueError(
                "An adaptive softmax has a loss of its own: use --criterion adaptive_loss "
                "(as a key, criterion._name=adaptive_loss)."
            )
        if not reduce:
            return super().forward(model, sample, reduce)
        inputs = {**sample["net_input"], "target": sample["target"]}
        # Only under fairseq's trainer, whose hook keeps what the norms read at fixed addresses.
        hook = self.task.update_hook
        if self.use_graphs and model.training and sample["target"].is_cuda and model is hook.model:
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
        updates = self.task.update_hook.updates
        with model.autocast(features.device):
            return projected_loss(
                features.flatten(0, 1),
                model.decoder.output_projection.weight,
                inputs["target"].flatten(),
                self.padding_idx,
                self.eps,
                updates.loss_scale if updates else None,
            )
