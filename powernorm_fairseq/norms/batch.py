"""BatchNorm (Ioffe and Szegedy, 2015) and Regularized BatchNorm (Wang et al., 2022)."""

from typing import Annotated, Any

import torch
from torch import Tensor

from .batch_axis import BatchAxisNorm, computes_in_fp16
from .options import Option, require
from .registry import register_norm
from .statistics import Backward, Moments, Update

PENALTIES = ("l1_variance", "l2_std")
TUNED_LOSS_TERMS = 4096  # the batch at which Wang et al. chose RBN's weights for IWSLT14


def _penalty_weight(term: str, pre_norm: float, post_norm: float) -> Option:
    return Option(
        f"weight of the {term}'s penalty at {TUNED_LOSS_TERMS} loss terms; by default {post_norm} under post-norm",
        default_at=lambda site: post_norm if site.normalizes_sum else pre_norm,
        fit_to=lambda weight, site: weight * (site.loss_terms / TUNED_LOSS_TERMS),
    )


@register_norm("bn")
class BatchNorm(BatchAxisNorm):
    """z = (u − μ_B) / √(σ_B² + eps). Unlike PyTorch's, the running variance is the biased one."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        width: int,
        *,
        momentum: Annotated[float, Option("momentum of the running statistics", proportion=True)] = 0.05,
        **options: Any,
    ) -> None:
        super().__init__(width, **options)
        require(0 < momentum <= 1, "momentum", momentum, "in (0, 1]")
        self.momentum = momentum
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def running_moments(self) -> tuple[Tensor, Tensor]:
        return self.running_mean, self.running_var

    def batch_moments(self, batch: Moments) -> tuple[Tensor, Tensor]:
        return batch.mean, batch.variance

    def gradient(self, batch: Moments, backward: Backward) -> tuple[Tensor, Tensor, Tensor]:
        scale, mean_g, mean_gz = backward
        return scale, -scale * mean_gz, -scale * mean_g

    def next_state(self, update: Update) -> dict[str, Tensor]:
        return self.state_from(self._moved_towards(update.moments))

    def state_from(self, moments: Moments) -> dict[str, Tensor]:
        return {"running_mean": moments.mean, "running_var": moments.variance}

    def _moved_towards(self, batch: Moments) -> Moments:
        """μ' and σ'²: the running statistics, one step of momentum closer to the batch's."""
        return batch._replace(
            mean=self.running_mean.lerp(batch.mean, self.momentum),
            variance=self.running_var.lerp(batch.variance, self.momentum),
        )


@register_norm("rbn")
class RegularizedBatchNorm(BatchNorm):
    """BatchNorm, with a penalty that pulls each batch's statistics towards μ' and σ'², both held constant:

        l1_variance:  mean_weight·Σ(μ_B − μ')² + spread_weight·Σ|σ_B² − σ'²|
        l2_std:       mean_weight·Σ(μ_B − μ')² + spread_weight·Σ(σ_B − σ')²

    The layer adds the penalty's gradient itself, so it works with any loss. The weights suit a summed one.
    """

    def __init__(
        self,
        width: int,
        *,
        penalty: Annotated[str, Option("the penalty: l1_variance or l2_std")] = "l1_variance",
        mean_weight: Annotated[float, _penalty_weight("mean", 0.1, 60.0)] = 0.1,
        spread_weight: Annotated[float, _penalty_weight("spread", 0.01, 0.0)] = 0.01,
        **options: Any,
    ) -> None:
        super().__init__(width, **options)
        require(penalty in PENALTIES, "penalty", penalty, " or ".join(PENALTIES))
        require(mean_weight >= 0, "mean_weight", mean_weight, "at least 0")
        require(spread_weight >= 0, "spread_weight", spread_weight, "at least 0")
        self.penalty_kind, self.mean_weight, self.spread_weight = penalty, mean_weight, spread_weight

    def forward(self, x: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        if self.training and self.owner is None and computes_in_fp16(x):
            raise RuntimeError(
                "Under fp16 an unknown loss scale would drown rbn's penalty: call attach(model, optimizer, scaler)."
            )
        return super().forward(x, padding_mask)

    def penalty(self, batch: Moments) -> Tensor:
        mean_gap, spread, _ = self._gaps(batch)
        return self.mean_weight * mean_gap.square() + self.spread_weight * spread

    def gradient(self, batch: Moments, backward: Backward) -> tuple[Tensor, Tensor, Tensor]:
        a, b, c = super().gradient(batch, backward)
        mean_gap, _, spread_slope = self._gaps(batch)
        # ∂σ_B²/∂u = 2·z / (n·scale) and ∂μ_B/∂u = 1/n
        b = b.addcdiv(spread_slope, batch.tokens * backward.scale, value=2 * self.spread_weight)
        c = c.addcdiv(mean_gap, batch.tokens, value=2 * self.mean_weight)
        return a, b, c

    def _gaps(self, batch: Moments) -> tuple[Tensor, Tensor, Tensor]:
        """μ_B − μ', the spread term, and that term's derivative by σ_B²."""
        target = self._moved_towards(batch)
        if self.penalty_kind == "l1_variance":
            gap = batch.variance - target.variance
            return batch.mean - target.mean, gap.abs(), gap.sign()
        std = (batch.variance + self.eps).sqrt()  # eps keeps the slope finite on a constant channel
        gap = std - (target.variance + self.eps).sqrt()
        return batch.mean - target.mean, gap.square(), gap / std
