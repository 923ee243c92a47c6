"""Normalization layers, as ordinary PyTorch modules. Nothing here imports fairseq."""

from .batch import BatchNorm, RegularizedBatchNorm
from .batch_axis import BatchAxisNorm
from .per_token import LayerNorm, RMSNorm, SimpleLayerNorm
from .power import PowerNorm, PowerNormV
from .registry import NORMS, build_norm, register_norm
from .statistics import Backward, Moments, Update
from .updates import attach

__all__ = [
    "NORMS",
    "Backward",
    "BatchAxisNorm",
    "BatchNorm",
    "LayerNorm",
    "Moments",
    "PowerNorm",
    "PowerNormV",
    "RMSNorm",
    "RegularizedBatchNorm",
    "SimpleLayerNorm",
    "Update",
    "attach",
    "build_norm",
    "register_norm",
]
