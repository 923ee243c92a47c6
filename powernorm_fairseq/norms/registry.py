"""The table of norm names, and the one factory over it."""

from typing import Any

from torch import nn

from ..registry import Registry
from .options import Option, Site, options_of, values_at
from .signature import sign

NORMS = Registry("norm")
register_norm = NORMS.register  # the class is built as `cls(width, **options)` and called as `layer(x, padding_mask)`


def build_norm(name: str, width: int | Site, **options: Any) -> nn.Module:
    """Build the norm called `name` for inputs of shape [..., width].

    Given a `Site` for its width, it takes its defaults for that site, and ignores other norms' options.
    """
    cls = NORMS.find(name)
    known = all_options() if isinstance(width, Site) else options_of(cls)
    if unknown := sorted(options.keys() - known.keys()):
        takes = ", ".join(sorted(options_of(cls))) or "none"
        raise ValueError(f"The norm {name!r} has no option {unknown[0]!r}: it takes {takes}.")
    if not isinstance(width, Site):
        return cls(width, **options)
    layer = cls(width.width, **values_at(width, cls, options))
    layer.site = width
    sign(layer, name)
    return layer


def all_options() -> dict[str, Option]:
    """Of all norms. Where several have one of the same name, the first to be registered describes it."""
    found: dict[str, Option] = {}
    for cls in NORMS.values():
        found = options_of(cls) | found
    return found


def sited_norms(model: nn.Module) -> dict[str, Any]:
    """The layers that were built for a site, by their paths in the model."""
    return {path: layer for path, layer in model.named_modules() if isinstance(getattr(layer, "site", None), Site)}
