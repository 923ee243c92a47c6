"""Unified Normalization (Yang et al., 2022): PN-V with its statistics smoothed over a window of updates."""

from typing import Annotated, Any

import torch
from torch import Tensor

from .batch_axis import BatchAxisNorm
from .options import Option, Warmup, require
from .registry import register_norm
from .statistics import Backward, Moments, Update

RESCALED_AFTER = 1000  # updates; from then on, and after the warm-up, gradients are multiplied by r
MAX_RESCALING = 5


@register_norm("un")
class UnifiedNorm(BatchAxisNorm):
    """z = u / √(v + eps), where v is the geometric mean of the last `window` q's. Evaluation uses ψ², v's average.

    du = (r·g − ν·z) / √(v + eps), where ν follows the mean of the last `window` values of h = r·mean(g·z).
    """

    running_power: Tensor  # ψ²
    nu: Tensor
    past_power: Tensor  # the q's before this update's, oldest first: [window − 1, C]
    past_h: Tensor  # likewise

    def __init__(
        self,
        width: int,
        *,
        window: Annotated[int, Option("how many updates UN's statistics are smoothed over")] = 4,
        warmup: Warmup = 4000,
        alpha: Annotated[float, Option("decay of UN's running statistics", proportion=True)] = 0.9,
        **options: Any,
    ) -> None:
        super().__init__(width, **options)
        require(window >= 1, "window", window, "at least 1")
        require(warmup >= 0, "warmup", warmup, "at least 0")
        require(0 <= alpha < 1, "alpha", alpha, "in [0, 1)")
        self.warmup, self.alpha = warmup, alpha
        self.warmup_updates = max(window, warmup - 1)  # these use no window
        self.register_buffer("running_power", torch.ones(width))
        self.register_buffer("nu", torch.zeros(width))
        self.register_buffer("past_power", torch.ones(window - 1, width))
        self.register_buffer("past_h", torch.zeros(window - 1, width))

    def measures(self) -> dict[str, Tensor]:
        return {"nu": self.nu.norm()}

    def running_moments(self) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(self.running_power), self.running_power

    def batch_moments(self, batch: Moments) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(batch.power), batch.power

    def standardize(self, batch: Moments) -> tuple[Tensor, Tensor]:
        return super().standardize(batch._replace(power=self._smoothed_power(batch)))

    def gradient(self, batch: Moments, backward: Backward) -> tuple[Tensor, Tensor, Tensor]:
        r = self._rescaling(batch)
        return backward.scale * r, -backward.scale * self._next_nu(r * backward.mean_gz), torch.zeros_like(r)

    def weight_gradient(self, batch: Moments, exact: Tensor) -> Tensor:
        return self._rescaling(batch) * exact

    def next_state(self, update: Update) -> dict[str, Tensor]:
        h = self._rescaling(update.moments) * update.mean_gz
        return {
            "running_power": self._smoothed_power(update.moments).lerp(self.running_power, self.alpha),
            "nu": self._next_nu(h),
            "past_power": _window(self.past_power, update.moments.power)[1:],
            "past_h": _window(self.past_h, h)[1:],
        }

    def state_from(self, moments: Moments) -> dict[str, Tensor]:
        return {"running_power": moments.power, "past_power": moments.power.expand_as(self.past_power)}

    def _smoothed_power(self, batch: Moments) -> Tensor:
        """v. A q of zero gives a logarithm of −∞, and so a v of zero."""
        geometric_mean = _window(self.past_power, batch.power).log().mean(0).exp()
        return torch.where(self.updates < self.warmup_updates, batch.power, geometric_mean)

    def _rescaling(self, batch: Moments) -> Tensor:
        """r. As in the released layer, it scales the gradients but not the output."""
        ratio = ((self._smoothed_power(batch) + self.eps) / (self.running_power + self.eps)).sqrt()
        clipped = ratio.clamp(1 / MAX_RESCALING, MAX_RESCALING)
        return torch.where(self.updates < max(RESCALED_AFTER, self.warmup), 1, clipped)

    def _next_nu(self, h: Tensor) -> Tensor:
        smoothed = torch.where(self.updates < self.warmup_updates, h, _window(self.past_h, h).mean(0))
        return smoothed.lerp(self.nu, self.alpha)


def _window(past: Tensor, present: Tensor) -> Tensor:
    """[window − 1, C] and [C] → [window, C]"""
    return torch.cat([past, present[None]])
