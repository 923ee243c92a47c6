"""Average checkpoints, running state included, and optionally measure that state anew for the averaged weights."""

import io
import itertools
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, utils
from torch import Tensor

from ..errors import UserError
from ..norms import BatchAxisNorm, Moments, passes
from . import checkpoints
from .files import replacing


def average(paths: list[Path], output: Path, reestimate_batches: int = 0, data: Path | None = None) -> None:
    """Weights and running statistics are averaged in float64. Update counters are the newest checkpoint's."""
    if output.exists():
        raise UserError(f"{output} exists already: delete it, or name another output.")
    states = sorted(((_read(path), path) for path in paths), key=lambda pair: _updates(pair[0]))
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
    result = {key: value for key, value in newest.items() if key != "last_optimizer_state"} | {"model": weights}
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as temporary:
        _save(result, temporary)
        if reestimate_batches:
            weights |= _reestimate(temporary, reestimate_batches, data)
            _save(result, temporary)


def _save(state: dict[str, Any], path: Path) -> None:
    """Through memory: left to write the file itself, `torch.save` reports a full disk as an internal error."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    path.write_bytes(buffer.getbuffer())


def _read(path: Path) -> dict[str, Any]:
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a whole checkpoint." if path.exists() else f"{path} does not exist.")
    try:
        state = checkpoints.load(path)
    except (pickle.UnpicklingError, RuntimeError):
        state = None
    if not isinstance(state, dict) or not {"model", "optimizer_history"} <= state.keys():
        raise UserError(f"{path} is not a fairseq checkpoint.")
    return state


def _updates(state: dict[str, Any]) -> int:
    return state["optimizer_history"][-1]["num_updates"]


@torch.no_grad()
def _reestimate(path: Path, batches: int, data: Path | None) -> dict[str, Tensor]:
    """Each layer's moments over some training batches, with dropout off, as it is in evaluation."""
    overrides = {"data": str(data)} if data else None
    try:
        (model,), cfg, task = checkpoint_utils.load_model_ensemble_and_task([str(path)], overrides)
        task.load_dataset(cfg.dataset.train_subset)
    except FileNotFoundError as error:
        raise UserError(f"Re-estimating needs the training data ({error}): pass --data DIR.") from None
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, BatchAxisNorm)}
    sums: dict[BatchAxisNorm, Any] = dict.fromkeys(layers.values(), 0)

    def record(layer: BatchAxisNorm, arguments: tuple[Tensor, ...]) -> None:
        sums[layer] += passes.moments(layer.as_tokens(*arguments))[0]

    for layer in layers.values():
        layer.eval_batch_stats = True  # so that no layer's estimate rests on the old state of those below it
        layer.register_forward_pre_hook(record)
    iterator = task.get_batch_iterator(
        task.dataset(cfg.dataset.train_subset),
        max_tokens=cfg.dataset.max_tokens,
        max_sentences=cfg.dataset.batch_size,
        max_positions=utils.resolve_max_positions(model.max_positions(), cfg.dataset.max_tokens),
        ignore_invalid_inputs=True,
    )
    gpu = torch.cuda.is_available()
    model.eval().to("cuda" if gpu else "cpu")
    for sample in itertools.islice(iterator.next_epoch_itr(shuffle=True), batches):
        model(**(utils.move_to_cuda(sample) if gpu else sample)["net_input"], features_only=True)
    return {
        f"{name}.{key}": value.cpu().clone()
        for name, layer in layers.items()
        for key, value in layer.state_from(Moments.from_sums(sums[layer], torch.float32)).items()
    }
