"""ScaleNorm (Nguyen and Salazar, 2019)."""

import torch
from torch import Tensor, nn

from .options import Eps, require
from .registry import register_norm


@register_norm("scalenorm")
class ScaleNorm(nn.Module):
    """y = weight·x / max(‖x‖, eps), with one weight for all channels, which starts at √width."""

    def __init__(self, width: int, eps: Eps = 1e-5) -> None:
        super().__init__()
        require(eps > 0, "eps", eps, "positive")
        self.eps = eps
        self.weight = nn.Parameter(torch.full((1,), width**0.5))

    def forward(self, x: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        exact = torch.promote_types(x.dtype, torch.float32)  # in fp16, the length of a large token overflows
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=exact)  # [..., 1]
        return (x * (self.weight / length.clamp(min=self.eps))).to(x.dtype)
