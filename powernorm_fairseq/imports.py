"""Imports that must happen at the right moment, or without their side effects."""

import importlib
import importlib.util
import logging
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def import_quietly(name: str) -> ModuleType:
    """Importing fairseq turns on debugging output for the whole program, unless the root logger has a handler."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        return importlib.import_module(name)
    finally:
        logging.root.removeHandler(placeholder)


def import_after(trigger: str, name: str) -> None:
    """Import `name` as soon as the program has imported `trigger`."""
    if trigger in sys.modules:
        importlib.import_module(name)
    else:
        sys.meta_path.insert(0, _Watcher(trigger, name))


class _Watcher:
    def __init__(self, trigger: str, name: str) -> None:
        self.trigger, self.name, self.searching = trigger, name, False

    def find_spec(self, fullname: str, *unused: Any) -> ModuleSpec | None:
        if fullname != self.trigger or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(fullname)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_then_import(module: ModuleType) -> None:
                execute(module)
                if not _importing_own_module():  # which would be a cycle; those that need the plugin import it
                    importlib.import_module(self.name)

            spec.loader.exec_module = execute_then_import
        return spec


def _importing_own_module() -> bool:
    own = [module for name, module in sys.modules.items() if name.startswith(f"{__package__}.")]
    return any(getattr(module.__spec__, "_initializing", False) for module in own)
