"""Average checkpoints, running state included, and optionally measure that state anew for the averaged weights."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import UserError
from ..files import replacing
from ..norms import BatchAxisNorm, Moments, passes
from . import saved
from .replay import Replay


def average(
    paths: list[Path], output: Path, reestimate_batches: int = 0, data: Path | None = None, or_last: bool = False
) -> list[Path]:
    """With `or_last`, the last one is taken alone if it validates better. Returns those that were used."""
    if output.exists():
        raise UserError(f"{output} exists already: delete it, or name another output.")
    result = _mean(paths)
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as temporary:
        saved.write(result, temporary)
        if or_last and len(paths) > 1 and result["extra_state"].get("val_loss") is not None:
            together, alone = (Replay(path, data, validation=True).validation_loss() for path in (temporary, paths[-1]))
            if not together <= alone:
                paths = paths[-1:]
                saved.write(result := _mean(paths), temporary)
        if reestimate_batches:
            result["model"] |= _reestimate(temporary, reestimate_batches, data)
            saved.write(result, temporary)
    return paths


def _mean(paths: list[Path]) -> dict[str, Any]:
    """Weights and running statistics are averaged in float64. Update counters are the newest checkpoint's."""
    states = sorted(((saved.read(path), path) for path in paths), key=lambda pair: saved.updates_of(pair[0]))
    newest, newest_path = states[-1]
    shapes = {key: value.shape for key, value in newest["model"].items()}
    for state, path in states:
        if different := {(key, value.shape) for key, value in state["model"].items()} ^ set(shapes.items()):
            telling = max(different, key=lambda item: (".is_" in item[0], item[0]))[0]
            raise UserError(f"{path} and {newest_path} are of different models: they disagree on {telling}.")

    weights = {}
    for key, value in newest["model"].items():
        if value.is_floating_point() and not key.endswith(".updates"):
            value = torch.stack([state["model"][key].double() for state, _ in states]).mean(0).to(value.dtype)
        weights[key] = value
    return {key: value for key, value in newest.items() if key != "last_optimizer_state"} | {"model": weights}


@torch.no_grad()
def _reestimate(path: Path, batches: int, data: Path | None) -> dict[str, Tensor]:
    """Each layer's moments over some training batches, with dropout off, as it is in evaluation."""
    replay = Replay(path, data)
    model = replay.model.eval()
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, BatchAxisNorm)}
    sums: dict[BatchAxisNorm, Any] = dict.fromkeys(layers.values(), 0)

    def record(layer: BatchAxisNorm, arguments: tuple[Tensor, ...]) -> None:
        sums[layer] += passes.moments(layer.as_tokens(*arguments))[0]

    for layer in layers.values():
        layer.eval_batch_stats = True  # so that no layer's estimate rests on the old state of those below it
        layer.register_forward_pre_hook(record)
    for sample in replay.batches(batches):
        model(**sample["net_input"], features_only=True)
    return {
        f"{name}.{key}": value.cpu().clone()
        for name, layer in layers.items()
        for key, value in layer.state_from(Moments.from_sums(sums[layer], torch.float32)).items()
    }
