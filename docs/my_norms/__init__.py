"""Batch Renormalization (Ioffe, 2017), as an example of a norm of your own."""

from typing import Any

from torch import Tensor

from powernorm_fairseq.norms import Backward, BatchNorm, Moments, register_norm


@register_norm("renorm")
class BatchRenorm(BatchNorm):
    """z = r·(u − μ_B)/σ_B + d, where r = σ_B/σ and d = (μ_B − μ)/σ are clipped and held constant."""

    def __init__(self, width: int, *, r_max: float = 3.0, d_max: float = 5.0, **options: Any) -> None:
        super().__init__(width, **options)
        self.r_max, self.d_max = r_max, d_max

    def corrections(self, batch: Moments) -> tuple[Tensor, Tensor]:
        std = (self.running_var + self.eps).sqrt()
        r = ((batch.variance + self.eps).sqrt() / std).clamp(1 / self.r_max, self.r_max)
        return r, ((batch.mean - self.running_mean) / std).clamp(-self.d_max, self.d_max)

    def standardize(self, batch: Moments) -> tuple[Tensor, Tensor]:
        r, d = self.corrections(batch)
        scale = r * (batch.variance + self.eps).rsqrt()
        return batch.mean - d / scale, scale

    def gradient(self, batch: Moments, backward: Backward) -> tuple[Tensor, Tensor, Tensor]:
        # BatchNorm's gradient, in which the standardized input is (z − d)/r.
        r, d = self.corrections(batch)
        scale, mean_g, mean_gz = backward
        slope = (mean_gz - d * mean_g) / r**2
        return scale, -scale * slope, scale * (d * slope - mean_g)
