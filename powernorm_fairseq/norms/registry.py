"""The table of norm names, and the factory over it."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

NORMS: dict[str, type[nn.Module]] = {}

NormClass = TypeVar("NormClass", bound=type[nn.Module])


def register_norm(name: str) -> Callable[[NormClass], NormClass]:
    """Class decorator. The class is built as `cls(width, **options)` and called as `layer(x, padding_mask)`."""

    def register(cls: NormClass) -> NormClass:
        if name in NORMS:
            raise ValueError(f"A norm named {name!r} is already registered.")
        NORMS[name] = cls
        return cls

    return register


def norm_class(name: str) -> type[nn.Module]:
    if name not in NORMS:
        raise ValueError(f"Unknown norm {name!r}: choose from {', '.join(sorted(NORMS))}.")
    return NORMS[name]


def norm_name(layer: nn.Module) -> str:
    return next((name for name, cls in NORMS.items() if cls is type(layer)), type(layer).__name__)


def option_names(name: str) -> set[str]:
    """The options that a norm takes, with those that it hands to its parents as `**options`."""
    names: set[str] = set()
    for cls in norm_class(name).__mro__:
        parameters = list(inspect.signature(cls.__init__).parameters.values())[2:]  # type: ignore[misc]
        names |= {p.name for p in parameters if p.kind is not p.VAR_KEYWORD}
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            break
    return names


def build_norm(name: str, width: int, **options: Any) -> nn.Module:
    """Build the norm called `name` for inputs of shape [..., width]."""
    known = option_names(name)
    if unknown := sorted(set(options) - known):
        raise ValueError(f"The norm {name!r} has no option {unknown[0]!r}: it takes {', '.join(sorted(known))}.")
    return norm_class(name)(width, **options)


def require(condition: bool, option: str, value: object, expected: str) -> None:
    if not condition:
        raise ValueError(f"The norm option {option} must be {expected}, not {value!r}.")
