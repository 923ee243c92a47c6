"""A fairseq user-dir for comparing normalization layers in transformers.

The plugin registers itself once both this package and fairseq are imported, in either order. So `norms` needs
no fairseq, and `powernorm --help` does not wait for it.
"""

from .imports import import_after

__version__ = "0.1.0"

import_after("fairseq", f"{__name__}.plugin")
