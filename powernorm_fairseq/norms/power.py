"""PN-V and PowerNorm (Shen et al., 2020): no centring, and the quadratic mean in place of the variance."""

from typing import Annotated, Any

import torch
from torch import Tensor

from .batch_axis import BatchAxisNorm
from .options import GroupsByHead, Option, Warmup, require
from .registry import register_norm
from .statistics import Backward, Moments, Update

BACKWARD_RULES = ("released", "paper", "none")


@register_norm("pn_v")
class PowerNormV(BatchAxisNorm):
    """z = u / √(q + eps) with the batch's q = mean(u²), and the exact gradient. Evaluation uses ψ², q's average."""

    running_power: Tensor  # ψ²

    def __init__(
        self,
        width: int,
        *,
        groups: GroupsByHead = 1,
        warmup: Warmup = 4000,
        alpha_fwd: Annotated[float, Option("decay of the running quadratic mean", proportion=True)] = 0.9,
        **options: Any,
    ) -> None:
        super().__init__(width, groups=groups, **options)
        require(warmup >= 0, "warmup", warmup, "at least 0")
        require(0 <= alpha_fwd < 1, "alpha_fwd", alpha_fwd, "in [0, 1)")
        self.warmup, self.alpha_fwd = warmup, alpha_fwd
        self.register_buffer("running_power", torch.ones(width))

    def running_moments(self) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(self.running_power), self.running_power

    def batch_moments(self, batch: Moments) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(batch.power), batch.power

    def gradient(self, batch: Moments, backward: Backward) -> tuple[Tensor, Tensor, Tensor]:
        return backward.scale, -backward.scale * backward.mean_gz, torch.zeros_like(backward.scale)

    def next_state(self, update: Update) -> dict[str, Tensor]:
        t, q, power = update.number, update.moments.power, self.running_power
        power = torch.where(t < self.warmup, power + (q - power) / t, power)
        return {"running_power": q.lerp(power, self.alpha_fwd)}

    def state_from(self, moments: Moments) -> dict[str, Tensor]:
        return {"running_power": moments.power}


@register_norm("pn")
class PowerNorm(PowerNormV):
    """After `warmup` updates, z = u / √(ψ² + eps) in training too, and du = (g − ν·z) / √(q + eps).

    ν, a running estimate of mean(g·z), stands in for the gradient through ψ². With `backward="paper"` du is
    divided by the forward pass's own denominator instead; with `backward="none"`, ν stays 0.
    """

    nu: Tensor

    def __init__(
        self,
        width: int,
        *,
        alpha_bwd: Annotated[float, Option("decay of the backward statistic", proportion=True)] = 0.9,
        backward: Annotated[str, Option("the gradient: released, paper or none")] = "released",
        **options: Any,
    ) -> None:
        super().__init__(width, **options)
        require(0 <= alpha_bwd < 1, "alpha_bwd", alpha_bwd, "in [0, 1)")
        require(backward in BACKWARD_RULES, "backward", backward, "one of " + ", ".join(BACKWARD_RULES))
        self.alpha_bwd, self.backward_rule = alpha_bwd, backward
        self.register_buffer("nu", torch.zeros(width))

    @property
    def warmup_updates(self) -> int:
        return self.warmup

    def measures(self) -> dict[str, Tensor]:
        return {"nu": self.nu.norm()}

    def standardize(self, batch: Moments) -> tuple[Tensor, Tensor]:
        power = torch.where(self.updates < self.warmup, batch.power, self.running_power)
        return super().standardize(batch._replace(power=power))

    def gradient(self, batch: Moments, backward: Backward) -> tuple[Tensor, Tensor, Tensor]:
        scale = backward.scale if self.backward_rule == "paper" else (batch.power + self.eps).rsqrt()
        zero = torch.zeros_like(scale)
        return scale, zero if self.backward_rule == "none" else -self.nu * scale, zero

    def next_state(self, update: Update) -> dict[str, Tensor]:
        state = super().next_state(update)
        if self.backward_rule != "none":
            # A longer step would overshoot ν's fixed point, and one twice as long would move ever further from it.
            step = update.mean_zz.reciprocal().clamp(max=1 - self.alpha_bwd)
            state["nu"] = self.nu + step * (update.mean_gz - self.nu * update.mean_zz)
        return state
