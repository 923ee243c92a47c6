"""Norms over each token's own features. They are PyTorch's, and have no use for the padding mask."""

from torch import Tensor, nn

from .options import Eps, require
from .registry import register_norm


@register_norm("ln")
class LayerNorm(nn.LayerNorm):
    plain_keys: tuple[str, ...] = ("weight", "bias")
    learns_affine = True

    def __init__(self, width: int, eps: Eps = 1e-5) -> None:
        require(eps > 0, "eps", eps, "positive")
        super().__init__(width, eps, elementwise_affine=self.learns_affine)

    def forward(self, x: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        return super().forward(x)


@register_norm("ln_simple")
class SimpleLayerNorm(LayerNorm):
    """LayerNorm without weight or bias."""

    plain_keys = ()
    learns_affine = False


@register_norm("rms")
class RMSNorm(nn.RMSNorm):
    plain_keys = ("weight",)

    def __init__(self, width: int, eps: Eps = 1e-5) -> None:
        require(eps > 0, "eps", eps, "positive")
        super().__init__(width, eps)

    def forward(self, x: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        # PyTorch's fused kernel wants the weight's dtype, which under autocast the input may not have.
        return super().forward(x.to(self.weight.dtype))
