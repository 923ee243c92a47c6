"""Load a Hugging Face model that was saved with swapped norms."""

import glob
import json
import os
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from . import saving
from .originals import looks_like_one
from .swap import set_padding, swap_norms


class _Stored(NamedTuple):
    description: dict[str, Any]
    state: dict[str, Tensor]


def from_pretrained(folder: str | os.PathLike[str], model_class: Any = None, **options: Any) -> Any:
    """`options` go to the class's own `from_pretrained`. That class is by default the one that was saved."""
    import transformers

    if not (stored := _swapped_layers(Path(folder))):
        raise ValueError(f"{folder} holds no safetensors of a model with swapped norms.")
    if model_class is None:
        config: Any = transformers.AutoConfig.from_pretrained(folder)
        model_class = getattr(transformers, config.architectures[0])
    lenient = options.pop("ignore_mismatched_sizes", False)
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would report our tensors as faults
    try:
        model, report = model_class.from_pretrained(
            folder, ignore_mismatched_sizes=True, output_loading_info=True, **options
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    layers = _by_path(stored, model)
    for key, shape, _ in report["mismatched_keys"]:
        path = key.rpartition(".")[0]
        if path not in layers and (not lenient or looks_like_one(model.get_submodule(path))):
            raise ValueError(f"{folder} has {key} of shape {list(shape)}, which does not fit {type(model).__name__}.")
    if new := sorted(key for key in report["missing_keys"] if key.rpartition(".")[0] not in layers):
        warnings.warn(f"{folder} lacks these weights, which start anew: {', '.join(new)}", stacklevel=2)
    _swap_in(model, layers)
    return model


def _swap_in(model: Any, layers: dict[str, _Stored]) -> None:
    alike = defaultdict(list)
    for path, stored in layers.items():
        alike[json.dumps([stored.description[key] for key in ("name", "padding", "options")])].append(glob.escape(path))
    for text, paths in alike.items():
        name, padding, options = json.loads(text)
        swap_norms(model, name, only=paths, padding=_not_saved if padding == "own" else padding, **options)
    for path, stored in layers.items():
        model.get_submodule(path).load_state_dict(stored.state)


def _swapped_layers(folder: Path) -> list[_Stored]:
    from safetensors import safe_open

    index, single = folder / "model.safetensors.index.json", folder / "model.safetensors"
    names = {*json.loads(index.read_bytes())["weight_map"].values()} if index.exists() and not single.exists() else ()
    files = [safe_open(path, "pt") for path in [folder / name for name in names] or [single] if path.exists()]
    places = {key: file for file in files for key in file.keys()}  # noqa: SIM118
    found = []
    for prefix in (key.removesuffix(saving.KEY) for key in places if key.endswith(f".{saving.KEY}")):
        own = {key.removeprefix(prefix): file.get_tensor(key) for key, file in places.items() if key.startswith(prefix)}
        found.append(_Stored(saving.description_in(own[saving.KEY]), own))
    return found


def _by_path(stored: list[_Stored], model: Any) -> dict[str, _Stored]:
    """A model with another head, or with none, lacks some of the layers and has the others under another prefix."""
    paths, base = dict(model.named_modules(remove_duplicate=False)), f"{model.base_model_prefix}."
    found: dict[str, _Stored] = {}
    for layer in stored:
        own = layer.description["path"]
        found |= {path: layer for path in (own, base + own, own.removeprefix(base)) if path in paths}
    return found


def _not_saved(*arguments: Any, **keywords: Any) -> None:
    raise RuntimeError(f"A `padding` function is not saved with a model: give it again, with {set_padding.__name__}.")
