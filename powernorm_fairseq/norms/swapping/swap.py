"""`swap_norms`: replace a model's LayerNorms and RMSNorms."""

import fnmatch
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from ...registry import is_built_in
from ..attachment import attach_unasked
from ..batch_axis import BatchAxisNorm
from ..options import options_of
from ..registry import NORMS, build_norm, sited_norms
from ..signature import sign
from . import padding as masks
from . import saving
from .originals import Original, looks_like_one, recognized

Model = TypeVar("Model", bound=nn.Module)
Patterns = str | Iterable[str]
Padding = masks.Reader | Literal["auto"] | None
Owner = tuple[nn.Module, masks.Reader]  # the module whose call has a mask, and how to read it


class Swap:
    """What a layer that was swapped in carries as `swap`. It is also the hook that gives that layer its mask."""

    def __init__(self, model: nn.Module, path: str, original: Original, old: nn.Module) -> None:
        self.model, self.path, self.original = model, path, original
        self.old_weights = {name: value.detach().clone() for name, value in old.named_parameters()}
        self.source: masks.Source | None = None
        self.padding: str | None = None  # as it is saved: "auto", "own" for a function, or None

    def padding_for(self, x: Tensor) -> Tensor | None:
        return self.source.padding_for(x, self.path) if self.source else None

    def __call__(self, layer: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        if isinstance(layer, BatchAxisNorm) and layer.training and torch.is_grad_enabled():
            attach_unasked(self.model, layer, arguments[0])
        wanted = len(arguments) == 1 and layer.training and _uses_mask(layer)
        return (*arguments, self.padding_for(arguments[0])) if wanted else arguments


def swap_norms(
    model: Model, name: str, *, only: Patterns = "*", exclude: Patterns = (), padding: Padding = "auto", **options: Any
) -> Model:
    """Replace the model's LayerNorms and RMSNorms by the norm `name`, in place. On an error, nothing is replaced.

    only, exclude: patterns for their paths, as in "encoder.*".
    padding: a function of the model's arguments that returns True at padding, or None if there is never any.
    """
    if sited_norms(model):
        raise ValueError(
            "This model has flags for its norms, such as --encoder-norm, and its checkpoints rely on them."
        )
    if options.get("eval_batch_stats"):
        raise ValueError("eval_batch_stats is refused: in a causal model, the norm would then read the future.")
    modules = dict(model.named_modules(remove_duplicate=False))
    chosen = _chosen(modules, only, exclude)
    new = {old: _replacement(model, path, old, name, options) for path, old in reversed(chosen.items())}
    by_path = {path: new[old] for path, old in modules.items() if old in new}  # a shared norm stays shared
    readers = _readers(modules, by_path, padding)
    if any(type(module).__module__.startswith("transformers") for module in modules.values()):
        for old, layer in new.items():
            saving.mark(layer, old, name, options)
    for path, layer in by_path.items():
        model.set_submodule(path, layer)
        for module in _ancestors(modules, path):
            _close_fast_paths(module)
    _connect(readers, padding)
    return model


def set_padding(model: nn.Module, padding: Padding) -> None:
    """Change how the model's swapped norms learn of padding. `padding` is as in `swap_norms`."""
    modules = dict(model.named_modules(remove_duplicate=False))
    _connect(_readers(modules, {path: m for path, m in modules.items() if swap_of(m)}, padding), padding)


def swap_of(layer: nn.Module) -> Swap | None:
    swap = getattr(layer, "swap", None)
    return swap if isinstance(swap, Swap) else None


def _chosen(modules: dict[str, nn.Module], only: Patterns, exclude: Patterns) -> dict[str, nn.Module]:
    norms = [path for path, module in modules.items() if path and looks_like_one(module) and not swap_of(module)]

    def matching(patterns: Patterns) -> set[str]:
        found = {each: fnmatch.filter(norms, each) for each in ([patterns] if isinstance(patterns, str) else patterns)}
        if missing := [pattern for pattern, paths in found.items() if not paths]:
            raise ValueError(f"{missing[0]!r} matches none of the model's norms, which have paths such as {norms[-1]}.")
        return set().union(*found.values())

    if not norms or not (chosen := matching(only) - matching(exclude)):
        raise ValueError(f"{type(modules['']).__name__} holds no LayerNorm or RMSNorm that is left to swap.")
    return {path: modules[path] for path in norms if path in chosen}


def _replacement(model: nn.Module, path: str, old: nn.Module, name: str, options: dict[str, Any]) -> nn.Module:
    if (original := recognized(old)) is None:
        raise ValueError(
            f"{path} is a {type(old).__name__}, which does not compute a plain LayerNorm or RMSNorm over the last "
            "axis. Leave it out with `exclude`."
        )
    eps = {"eps": original.eps} if "eps" in options_of(NORMS.find(name)) and original.eps else {}
    layer = build_norm(name, original.width, **eps | options).train(old.training)
    sign(layer, name)
    if (like := next(old.parameters(), next(model.parameters(), None))) is not None:
        layer.to(like.device, like.dtype).requires_grad_(like.requires_grad)
    for key, parameter in old.named_parameters():  # the same objects, so that an optimizer goes on with them
        if getattr(getattr(layer, key, None), "shape", None) == parameter.shape:
            setattr(layer, key, parameter)
    layer.swap = swap = Swap(model, path, original, old)  # type: ignore[assignment]
    layer.register_forward_pre_hook(swap)
    return layer


def _uses_mask(layer: nn.Module) -> bool:
    return isinstance(layer, BatchAxisNorm) or not is_built_in(type(layer))


def _ancestors(modules: dict[str, nn.Module], path: str) -> list[nn.Module]:
    """The nearest first."""
    names = path.split(".")
    return [modules[".".join(names[:count])] for count in reversed(range(len(names)))]


def _readers(
    modules: dict[str, nn.Module], layers: dict[str, nn.Module], padding: Padding
) -> dict[nn.Module, Owner | None]:
    if padding is None or callable(padding):
        return dict.fromkeys(layers.values(), padding and (modules[""], padding))
    if padding != "auto":
        raise ValueError(f"padding must be a function, None or 'auto', not {padding!r}.")
    found: dict[nn.Module, Any] = {}
    has_masks = any(map(masks.knows_of_padding, modules.values()))
    for path, layer in layers.items():
        reader = masks.reader_among(_ancestors(modules, path))
        owners = {each and each[0] for each in (reader, found.setdefault(layer, reader))}
        if _uses_mask(layer) and (len(owners) > 1 or (reader is None and has_masks)):
            raise ValueError(
                f"It is not known which tokens are padding at the norm {path}. {masks.ADVICE} "
                "If there never is any, pass padding=None."
            )
    return found


def _connect(readers: dict[Any, Owner | None], padding: Padding) -> None:
    sources: dict[tuple[nn.Module, Any], masks.Source] = {}
    for layer, reader in readers.items():
        layer.swap.source, layer.swap.padding = None, "own" if callable(padding) else padding
        if reader:
            owner, read = reader
            key = owner, getattr(read, "func", read)
            layer.swap.source = sources[key] = sources.get(key) or masks.Source(owner, read)
            sources[key].for_training |= _uses_mask(layer)


def _close_fast_paths(module: nn.Module) -> None:
    """In evaluation these layers would hand their norms' weights to a fused LayerNorm."""
    for switch in ("activation_relu_or_gelu", "use_nested_tensor", "can_use_fastpath", "use_BT"):
        if switch in vars(module):
            setattr(module, switch, False)
