"""Act on a module once the program has imported it. Python loads this as it starts, so it imports little."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

Action = Callable[[ModuleType], object]


def after_import(name: str, action: Action) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


class _Watcher:
    def __init__(self, name: str, action: Action) -> None:
        self.name, self.action, self.searching = name, action, False

    def find_spec(self, fullname: str, *unused: object) -> ModuleSpec | None:
        if fullname != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_then_act(module: ModuleType) -> None:
                execute(module)
                self.action(module)

            vars(spec.loader)["exec_module"] = execute_then_act
        return spec
