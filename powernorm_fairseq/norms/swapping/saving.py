"""How a swapped layer appears in the state dict of a Hugging Face model.

Their loader only warns of keys that it does not know, and would build the old norms. A weight of the wrong shape does
stop it, so ours is stored as [1, C]. Beside it is the layer's description as JSON, under a key that their
report then shows as advice.
"""

import json
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

KEY, FORMAT = "load_with_powernorm_fairseq", 1
OLD_NAMES = {"gamma": "weight", "beta": "bias"}  # a model that was loaded with these is saved with them


def mark(layer: nn.Module, old: nn.Module, name: str, options: dict[str, Any]) -> None:
    if getattr(old, "weight", None) is None:
        raise ValueError("A norm without a weight cannot be swapped here: its saved model would load as the old one.")
    if not all(isinstance(value, (str, int, float, type(None))) for value in options.values()):
        raise ValueError("The norm's options are saved with this model, so they must be numbers or text.")
    layer.register_state_dict_post_hook(partial(_after_saving, {"format": FORMAT, "name": name, "options": options}))
    layer.register_load_state_dict_pre_hook(_before_loading)


def description_in(stored: Tensor) -> dict[str, Any]:
    description = json.loads(bytes(stored.tolist()))
    if description["format"] > FORMAT:
        raise ValueError(f"This model's norms have format {description['format']}, from a newer release than this one.")
    return description


def _after_saving(description: dict[str, Any], layer: Any, state: dict[str, Tensor], prefix: str, *unused: Any) -> None:
    state[f"{prefix}weight"] = state.get(f"{prefix}weight", torch.zeros(1)).view(1, -1)
    # With the path, since they may save the keys under other names.
    text = json.dumps(description | {"padding": layer.swap.padding, "path": prefix[:-1]})
    state[prefix + KEY] = torch.tensor(list(text.encode()), dtype=torch.uint8)


def _before_loading(layer: nn.Module, state: dict[str, Tensor], prefix: str, *unused: Any) -> None:
    if state.pop(prefix + KEY, None) is not None:
        state |= {prefix + new: state.pop(prefix + old) for old, new in OLD_NAMES.items() if prefix + old in state}
        weight = state.pop(f"{prefix}weight")
        if getattr(layer, "weight", None) is not None:
            state[f"{prefix}weight"] = weight[0]
