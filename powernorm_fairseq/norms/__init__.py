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
from .swapping.calibration import calibrate
from .swapping.pretrained import from_pretrained
from .swapping.swap import set_padding, swap_norms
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
    "calibrate",
    "from_pretrained",
    "register_norm",
    "set_padding",
    "swap_norms",
]
