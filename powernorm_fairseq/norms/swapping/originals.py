"""Tell what a model's own norm computes."""

import re
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NAME = re.compile(r"(layer|rms)_?norm", re.IGNORECASE)
EPS_NAMES = ("eps", "variance_epsilon", "epsilon")


class Original(NamedTuple):
    """A LayerNorm or an RMSNorm over the last axis."""

    width: int
    centers: bool
    eps: float

    def __call__(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        z = (F.layer_norm if self.centers else F.rms_norm)(x, (self.width,), eps=self.eps)
        z = z if weight is None else z * weight
        return z if bias is None else z + bias


def looks_like_one(module: nn.Module) -> bool:
    """A module that only holds a norm, among other layers, is none itself."""
    named = any(NAME.search(cls.__name__) for cls in type(module).__mro__)
    return named and not any(looks_like_one(inner) for inner in module.modules() if inner is not module)


def recognized(module: nn.Module) -> Original | None:
    """By trying it with weights of our own. Classes of one name differ: Gemma's RMSNorm multiplies by 1 + weight."""
    own = dict(module.named_parameters())
    shape = getattr(module, "normalized_shape", None) or getattr(own.get("weight"), "shape", ())
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    epsilons = [getattr(module, name) for name in EPS_NAMES if hasattr(module, name)]
    if len(shape) != 1 or not epsilons or own.keys() - {"weight", "bias"} or list(module.buffers()):
        return None
    random = torch.Generator().manual_seed(0)
    with torch.device("cpu"), torch.no_grad():
        x = torch.randn(2, 3, *shape, generator=random, dtype=torch.float32) + 1
        weights = {name: torch.randn(shape, generator=random, dtype=torch.float32) for name in own}
        try:
            theirs = torch.func.functional_call(module, weights, x)
        except (RuntimeError, TypeError, ValueError, IndexError):
            return None
    eps = torch.finfo(torch.float32).eps if epsilons[0] is None else float(epsilons[0])
    for original in (Original(shape[0], centers, eps) for centers in (True, False)):
        ours = original(x, weights.get("weight"), weights.get("bias"))
        if isinstance(theirs, Tensor) and theirs.shape == x.shape and torch.allclose(ours, theirs.float(), atol=1e-4):
            return original
    return None
