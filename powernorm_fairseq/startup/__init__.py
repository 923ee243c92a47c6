"""What fairseq and Hydra need in order to run on Python 3.15 and PyTorch 2.16.

`fairseq-train` imports fairseq before it looks at `--user-dir`, so the plugin would come too late. Python calls
`mend_on_import` as it starts instead. It imports this folder as `powernorm_startup`, apart from the package, so a
program that does not ask for the plugin does not get it.
"""

import sys
from types import ModuleType, NoneType, SimpleNamespace, UnionType

from .watcher import after_import


def mend_on_import() -> None:
    after_import("fairseq.version", _restore_removed_names)  # the first thing that fairseq imports
    after_import("fairseq.dataclass.utils", _recognize_optional_types)
    after_import("fairseq_cli", _fork_workers)
    after_import("hydra._internal.utils", _allow_lazy_help)


def _restore_removed_names(_: ModuleType) -> None:
    import dataclasses

    import torch

    vars(dataclasses).setdefault("_MISSING_TYPE", type(dataclasses.MISSING))
    if not hasattr(torch.jit, "script"):
        # One module decorates helpers with it. No one else may take this stand-in for TorchScript.
        vars(torch.jit)["script"] = lambda function: function
        after_import("fairseq.models.model_utils", lambda _: vars(torch.jit).pop("script", None))


def _recognize_optional_types(utils: ModuleType) -> None:
    """fairseq knows `Optional[int]` by how it prints, and it now prints as `int | None`."""
    stock = utils.interpret_dc_type

    def interpret_dc_type(kind: object) -> object:
        return kind.__args__[0] if isinstance(kind, UnionType) and kind.__args__[-1] is NoneType else stock(kind)

    vars(utils)["interpret_dc_type"] = interpret_dc_type


def _fork_workers(_: ModuleType) -> None:
    """Python's default is now a server, which would import fairseq anew for the data loader of every command."""
    import multiprocessing

    if sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) is None:
        multiprocessing.set_start_method("fork")


def _allow_lazy_help(utils: ModuleType) -> None:
    """One of Hydra's flags has a help text that is no string, which argparse now refuses."""
    argparse = utils.argparse
    unchecked = type("ArgumentParser", (argparse.ArgumentParser,), {"_check_help": lambda self, action: None})
    vars(utils)["argparse"] = SimpleNamespace(**vars(argparse) | {"ArgumentParser": unchecked})
