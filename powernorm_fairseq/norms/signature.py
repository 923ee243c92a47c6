"""How a checkpoint says which norm it has. Norms with the same tensors can compute different things.

A layer has an empty buffer named `is_SIGNATURE`. A class whose checkpoints must keep PyTorch's keys lists them as
`plain_keys` instead, which its subclasses don't inherit.
"""

from collections.abc import Collection, Mapping

import torch
from torch import nn

from ..registry import is_built_in

PREFIX = "is_"


def mark(module: nn.Module, signature: str) -> None:
    module.register_buffer(PREFIX + signature.replace(".", "_"), torch.zeros(0))


def own_signature(name: str) -> str:
    """Of a user's norm, which may have the name of a built-in one."""
    return f"own_{name}".replace(".", "_")


def sign(layer: nn.Module, name: str) -> None:
    """Unless the layer has done so itself."""
    signed = any(key.startswith(PREFIX) and not value.numel() for key, value in layer.named_buffers(recurse=False))
    if not signed and "plain_keys" not in vars(type(layer)):
        mark(layer, name if is_built_in(type(layer)) else own_signature(name))


def identify(state: Mapping[str, torch.Tensor], norms: Mapping[str, type]) -> str:
    """Name the norm that has this state dict."""
    for key, value in state.items():
        if key.startswith(PREFIX) and not value.numel():
            return key.removeprefix(PREFIX).replace("_groups", " with groups=").replace("own_", "your own ")
    plain: dict[str, Collection[str]] = {n: cls.plain_keys for n, cls in norms.items() if "plain_keys" in vars(cls)}  # type: ignore[attr-defined]
    name = next((name for name, keys in plain.items() if set(keys) == set(state)), "an unknown norm")
    return name if state else f"{name} or no norm"
