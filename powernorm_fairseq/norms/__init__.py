"""Normalization layers, as ordinary PyTorch modules. Nothing here imports fairseq."""

from .attachment import attach
from .batch import BatchNorm, RegularizedBatchNorm
from .batch_axis import BatchAxisNorm
from .options import Option, Site
from .per_token import LayerNorm, RMSNorm, SimpleLayerNorm
from .power import PowerNorm, PowerNormV
from .registry import NORMS, build_norm, register_norm
from .statistics import Backward, Moments, Update

__all__ = [
    "NORMS",
    "Backward",
    "BatchAxisNorm",
    "BatchNorm",
    "LayerNorm",
    "Moments",
    "Option",
    "PowerNorm",
    "PowerNormV",
    "RMSNorm",
    "RegularizedBatchNorm",
    "SimpleLayerNorm",
    "Site",
    "Update",
    "attach",
    "build_norm",
    "register_norm",
]
