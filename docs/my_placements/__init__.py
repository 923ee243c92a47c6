"""LayerNorm Scaling, as an example of a placement of your own."""

from torch import Tensor

from powernorm_fairseq.models import Placement, SubLayer, register_placement


@register_placement("lns")
class LayerNormScaling(Placement):
    """x + F(N(x) / √ℓ) in layer ℓ = 1, 2, …"""

    def forward(self, x: Tensor, sublayer: SubLayer) -> Tensor:
        return sublayer.add_block(x, sublayer.norm(x) / self.depth**0.5)
