"""A fairseq user-dir for comparing normalization layers in transformers.

The plugin registers itself once both this package and fairseq are imported, in either order. So `norms` needs
no fairseq, and `powernorm --help` does not wait for it.
"""

import os
from typing import Any

from .imports import import_plugin, import_quietly
from .startup.watcher import after_import

__version__ = "0.1.0"

after_import("fairseq", import_plugin)


def load(run: str | os.PathLike[str], data: str | None = None, user_dir: str | None = None) -> Any:
    """The model of a finished run, for raw text. By its kind, it has `translate`, `score` or `label`.

    data: its data-bin, if that is no longer in the run's `out`. user_dir: the folder that registers your own norm.
    """
    return import_quietly(f"{__name__}.trained.loading").load(run, data, user_dir)
