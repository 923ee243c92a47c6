"""A table of classes by name, which users can add to."""

import logging
from collections.abc import Callable
from typing import TypeVar

logger = logging.getLogger(__name__)

Class = TypeVar("Class", bound=type)


def is_built_in(definition: object) -> bool:
    """Of a class or a function."""
    return definition.__module__.startswith(f"{__package__}.")


class Registry(dict[str, type]):
    def __init__(self, what: str) -> None:
        self.what = what
        self.listeners: list[Callable[[], None]] = []  # each is called after a class has been added

    def register(self, name: str) -> Callable[[Class], Class]:
        """A class decorator. A user's class replaces a built-in one, so that no release can take their name away."""

        def add(cls: Class) -> Class:
            if name in self:
                if not is_built_in(self[name]):
                    raise ValueError(f"A {self.what} named {name!r} is already registered.")
                logger.warning(
                    f"The {self.what} {name!r} is now {cls.__module__}.{cls.__name__}, not the built-in one."
                )
            self[name] = cls
            for listener in self.listeners:
                listener()
            return cls

        return add

    def find(self, name: str) -> type:
        if name not in self:
            raise ValueError(f"Unknown {self.what} {name!r}: choose from {', '.join(sorted(self))}.")
        return self[name]

    def name_of(self, instance: object) -> str:
        return next((name for name, cls in self.items() if cls is type(instance)), type(instance).__name__)
