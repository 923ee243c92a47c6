"""Imports that must happen at the right moment, or without their side effects."""

import importlib
import logging
import sys
from types import ModuleType


def import_quietly(name: str) -> ModuleType:
    """Importing fairseq turns on debugging output for the whole program, unless the root logger has a handler."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        return importlib.import_module(name)
    finally:
        logging.root.removeHandler(placeholder)


def import_plugin(_: ModuleType) -> None:
    if not _importing_own_module():  # which would be a cycle; those that need the plugin import it
        importlib.import_module(f"{__package__}.plugin")


def _importing_own_module() -> bool:
    own = [module for name, module in sys.modules.items() if name.startswith(f"{__package__}.")]
    return any(getattr(module.__spec__, "_initializing", False) for module in own)
