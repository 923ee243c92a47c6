"""Normalization layers, as ordinary PyTorch modules. Nothing here imports fairseq."""

from .attachment import attach
from .batch import BatchNorm, RegularizedBatchNorm
from .batch_axis import BatchAxisNorm
from .controls import LayerScale, NoNorm
from .dyt import DynamicTanh
from .options import Option, Site
from .per_token import LayerNorm, RMSNorm, SimpleLayerNorm
from .power import PowerNorm, PowerNormV
from .registry import NORMS, build_norm, register_norm
from .scalenorm import ScaleNorm
from .statistics import Backward, Moments, Update
from .unified import UnifiedNorm

__all__ = [
    "NORMS",
    "Backward",
    "BatchAxisNorm",
    "BatchNorm",
    "DynamicTanh",
    "LayerNorm",
    "LayerScale",
    "Moments",
    "NoNorm",
    "Option",
    "PowerNorm",
    "PowerNormV",
    "RMSNorm",
    "RegularizedBatchNorm",
    "ScaleNorm",
    "SimpleLayerNorm",
    "Site",
    "UnifiedNorm",
    "Update",
    "attach",
    "build_norm",
    "register_norm",
]
