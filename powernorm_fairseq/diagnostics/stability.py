"""How stable each statistic is at each norm of a model whose weights stand still."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import UserError
from ..norms.registry import sited_norms
from ..norms.updates import NormUpdates
from . import measures
from .probe import Observation, passed_padding, watching


def stability(model: nn.Module, criterion: Any, batches: Iterable[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Each norm's measures, as means over the batches. Passes are training's, with dropout and batch statistics."""
    ours = sited_norms(model)
    sites = ours or _stock_norms(model)
    if not sites:
        raise UserError(f"This {type(model).__name__} has no norm layers under the names of fairseq's transformer.")
    NormUpdates(model.train())  # it takes over committing, and never does
    seen: dict[str, list[Observation]] = {}
    for sample in batches:
        stock = partial(_stock_padding, sample["net_input"], criterion.task.target_dictionary.pad())
        with watching(sites, find_padding=passed_padding if ours else stock) as new:
            criterion(model, sample)[0].backward()
        model.zero_grad()
        for name, observation in new.items():
            seen.setdefault(name, []).append(observation)
    return {name: _summary(observations) for name, observations in seen.items()}


def _summary(observations: list[Observation]) -> dict[str, float]:
    """With fixed weights, a running statistic settles at its mean over batches."""
    running = measures.Running(*torch.stack([torch.stack(seen.moments[1:]) for seen in observations]).mean(0))
    found = [measures.forward_distances(seen.moments, running) | seen.measures for seen in observations]
    combine = {name: torch.max if name.endswith("_max") else torch.mean for name in found[0]}
    return {name: float(how(torch.stack([batch[name] for batch in found]))) for name, how in combine.items()}


def _stock_norms(model: nn.Module) -> dict[str, nn.Module]:
    """fairseq's own norms carry no site, so only their names tell them."""
    return {name: norm for name, norm in model.named_modules() if name.endswith(("layer_norm", "layernorm_embedding"))}


def _stock_padding(inputs: dict[str, Tensor], pad: int, name: str, arguments: tuple[Any, ...]) -> Tensor:
    """fairseq's own norms are given no mask. Their input is [T, B, C], but at the embeddings [B, T, C]."""
    tokens = inputs.get("prev_output_tokens" if name.startswith("decoder") else "", inputs["src_tokens"])
    padding = tokens.eq(pad) if name.endswith("embedding") else tokens.eq(pad).t()
    if padding.shape != arguments[0].shape[:-1]:
        raise UserError(f"{name} is not laid out as in fairseq's transformer, so its padding cannot be told apart.")
    return padding
