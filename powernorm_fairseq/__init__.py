"""A fairseq user-dir for transformers with LayerNorm, BatchNorm and PowerNorm."""

import importlib.util
import logging

__version__ = "0.1.0"

# The layers in `norms` are of use without fairseq too.
if importlib.util.find_spec("fairseq"):
    # On import, fairseq sets up the root logger unless it has a handler. That is for the program to do.
    _placeholder = logging.NullHandler()
    logging.root.addHandler(_placeholder)
    from .plugin import (  # noqa: F401
        architectures,  # noqa: F401
        checkpoint_types,
        fused_adam,
        fused_cross_entropy,
        labelling,
    )

    logging.root.removeHandler(_placeholder)
