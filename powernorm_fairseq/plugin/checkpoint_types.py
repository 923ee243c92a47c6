"""Let `torch.load` read fairseq's checkpoints with its `weights_only` protection left on.

Each type here is plain data that fairseq stores in a checkpoint, or broadcasts on resuming.
"""

import argparse
import collections
import typing

import numpy as np
import torch
from fairseq.distributed.utils import _TensorPlaceholder
from omegaconf import DictConfig, ListConfig, base, nodes

_NUMPY_TYPES = (np.float64, np.float32, np.int64, np.int32)  # --eval-bleu's counts and scores

torch.serialization.add_safe_globals(
    [
        argparse.Namespace,
        np.ndarray,
        np.dtype,
        np.zeros(0).__reduce__()[0],  # type: ignore[list-item]  # what NumPy rebuilds an array with
        np.float64(0).__reduce__()[0],  # type: ignore[list-item]  # and a scalar
        *(type(np.dtype(kind)) for kind in _NUMPY_TYPES),
        _TensorPlaceholder,
        DictConfig,
        ListConfig,
        base.ContainerMetadata,
        base.Metadata,
        nodes.AnyNode,
        typing.Any,
        collections.defaultdict,
        dict,
        list,
        int,
    ]
)
