"""Load a Hugging Face model that was saved with swapped norms."""

import glob
import json
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from . import saving
from .originals import looks_like_one
from .swap import set_padding, swap_norms

OLD_NAMES = {"gamma": "weight", "beta": "bias"}  # a model that was loaded with these is saved with them


class _Stored(NamedTuple):
    description: dict[str, Any]
    state: dict[str, Tensor]


def from_pretrained(folder: str | os.PathLike[str], model_class: Any = None, **options: Any) -> Any:
    """`options` go to the class's own `from_pretrained`. That class is by default the one that was saved."""
    import transformers

    if not (stored := _swapped_layers(Path(folder))):
        raise ValueError(f"{folder} holds no safetensors of a model with swapped norms.")
    config: Any = None if model_class else transformers.AutoConfig.from_pretrained(folder)
    model_class, lenient = (
        model_class or getattr(transformers, config.architectures[0]),
        options.pop("ignore_mismatched_sizes", False),
    )
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would report our tensors as faults
    try:
        model, report = model_class.from_pretrained(
            folder, ignore_mismatched_sizes=True, output_loading_info=True, **options
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    layers = _by_path(stored, model)
    for key, stored_shape, _ in report["mismatched_keys"]:
        if key.rpartition(".")[0] not in layers and (
            not lenient or looks_like_one(model.get_submodule(key.rpartition(".")[0]))
        ):
            raise ValueError(
                f"{folder} has {key} of shape {list(stored_shape)}, which does not fit {type(model).__name__}."
            )
    if new := sorted(key for key in report["missing_keys"] if key.rpartition(".")[0] not in layers):
        warnings.warn(f"{folder} lacks these weights, which start anew: {', '.join(new)}", stacklevel=2)
    for alike in {str(each.description | {"path": ""}): each.description for each in layers.values()}.values():
        paths = [
            glob.escape(path) for path, each in layers.items() if each.description | {"path": alike["path"]} == alike
        ]
        padding = _not_saved if alike["padding"] == "own" else alike["padding"]
        swap_norms(model, alike["name"], only=paths, padding=padding, **alike["options"])
    for path, each in layers.items():
        model.get_submodule(path).load_state_dict(each.state)
    return model


def _swapped_layers(folder: Path) -> list[_Stored]:
    from safetensors import safe_open

    index, single = folder / "model.safetensors.index.json", folder / "model.safetensors"
    names = {*json.loads(index.read_bytes())["weight_map"].values()} if index.exists() and not single.exists() else ()
    files = [safe_open(path, "pt") for path in [folder / name for name in names] or [single] if path.exists()]
    places = {key: file for file in files for key in file.keys()}  # noqa: SIM118
    found = []
    for prefix in (key.removesuffix(saving.KEY) for key in places if key.endswith(f".{saving.KEY}")):
        own = {key.removeprefix(prefix): file.get_tensor(key) for key, file in places.items() if key.startswith(prefix)}
        state = {OLD_NAMES.get(name, name): value for name, value in own.items()}
        found.append(_Stored(saving.description_in(own[saving.KEY]), state))
    return found


def _by_path(stored: list[_Stored], model: Any) -> dict[str, _Stored]:
    """A model with another head, or with none, lacks some of the layers and has the others under another prefix."""
    paths, base = dict(model.named_modules(remove_duplicate=False)), f"{model.base_model_prefix}."
    spellings = (
        (each, path)
        for each in stored
        for own in [each.description["path"]]
        for path in (own, base + own, own.removeprefix(base))
    )
    return {path: each for each, path in spellings if path in paths}


def _not_saved(*arguments: Any, **keywords: Any) -> None:
    raise RuntimeError(f"A `padding` function is not saved with a model: give it again, with {set_padding.__name__}.")
