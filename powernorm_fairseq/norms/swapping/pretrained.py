"""Load a Hugging Face model that was saved with swapped norms."""

import glob
import json
import os
from pathlib import Path
from typing import Any

from torch import Tensor

from . import saving
from .swap import set_padding, swap_norms


def from_pretrained(folder: str | os.PathLike[str], model_class: Any = None, **options: Any) -> Any:
    """`options` go to the class's own `from_pretrained`. That class is by default the one that was saved."""
    import transformers

    stored = _swapped_layers(Path(folder))
    if not stored:
        raise ValueError(f"{folder} holds no safetensors of a model with swapped norms.")
    model_class = model_class or getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])  # type: ignore[index]
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would report our tensors as faults
    try:
        model, report = model_class.from_pretrained(
            folder, ignore_mismatched_sizes=True, output_loading_info=True, **options
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    unfit = {key if isinstance(key, str) else key[0] for key in (*report["mismatched_keys"], *report["missing_keys"])}
    if others := sorted(key for key in unfit if key.rpartition(".")[0] not in stored):
        raise ValueError(f"{folder} has no {others[0]} that fits {type(model).__name__}.")
    _swap_in(model, stored)
    return model


def _swapped_layers(folder: Path) -> dict[str, dict[str, Tensor]]:
    """Each one's state dict, by its path."""
    from safetensors import safe_open

    index, single = folder / "model.safetensors.index.json", folder / "model.safetensors"
    names = {*json.loads(index.read_bytes())["weight_map"].values()} if index.exists() and not single.exists() else ()
    files = [safe_open(path, "pt") for path in [folder / name for name in names] or [single] if path.exists()]
    places = {key: file for file in files for key in file.keys()}  # noqa: SIM118
    prefixes = [key.removesuffix(saving.KEY) for key in places if key.endswith(f".{saving.KEY}")]
    return {
        prefix[:-1]: {
            key.removeprefix(prefix): file.get_tensor(key) for key, file in places.items() if key.startswith(prefix)
        }
        for prefix in prefixes
    }


def _swap_in(model: Any, stored: dict[str, dict[str, Tensor]]) -> None:
    alike: dict[str, list[str]] = {}
    for path, state in stored.items():
        alike.setdefault(json.dumps(saving.description_in(state[saving.KEY])), []).append(glob.escape(path))
    for text, paths in alike.items():
        how = json.loads(text)
        padding = _not_saved if how["padding"] == "own" else how["padding"]
        swap_norms(model, how["name"], only=paths, padding=padding, **how["options"])
    for path, state in stored.items():
        model.get_submodule(path).load_state_dict(state)


def _not_saved(*arguments: Any, **keywords: Any) -> None:
    raise RuntimeError(f"A `padding` function is not saved with a model: give it again, with {set_padding.__name__}.")
