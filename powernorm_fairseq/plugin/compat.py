"""The plugin's mends of fairseq, each with its reason. Those that change results apply to our models' tasks alone."""

import argparse
import collections
import functools
import logging
import os
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from fairseq import checkpoint_utils, utils
from fairseq.data import data_utils, language_pair_dataset, token_block_dataset
from fairseq.distributed.utils import _TensorPlaceholder
from fairseq.modules import dynamic_crf_layer
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.sequence_generator import SequenceGeneratorWithAlignment
from fairseq.tasks.language_modeling import LanguageModelingTask
from omegaconf import DictConfig, ListConfig, base, nodes

from ..models.base import NormComparisonModel
from ..models.decoder import Decoder
from ..models.sites import UNSIGNED
from ..norms import NORMS
from ..registry import is_built_in

logger = logging.getLogger(__name__)

PATIENCE_KEY = "patience_count"  # in the optimizer's first parameter group


def wrap(target: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace `target.name` by `wrapper`, which is given the original as its first argument."""
    stock = getattr(target, name)
    setattr(target, name, functools.update_wrapper(functools.partial(wrapper, stock), stock, updated=()))


# For the whole process, when the plugin is imported.


def mend_process() -> None:
    _allow_checkpoint_types()
    _restore_numpy_names()
    wrap(checkpoint_utils, "_upgrade_state_dict", _with_unsigned_norms_named)


def _allow_checkpoint_types() -> None:
    """`weights_only` loading refuses these, which fairseq stores or broadcasts. Each is plain data."""
    scores = (np.float64, np.float32, np.int64, np.int32)  # --eval-bleu's
    rebuilders: list[Any] = [np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    numpy = [np.ndarray, np.dtype, *rebuilders, *(type(np.dtype(kind)) for kind in scores)]
    configuration = [argparse.Namespace, DictConfig, ListConfig, base.ContainerMetadata, base.Metadata, nodes.AnyNode]
    plain: list[Any] = [_TensorPlaceholder, typing.Any, collections.defaultdict, dict, list, int]
    torch.serialization.add_safe_globals([*numpy, *configuration, *plain])


def _restore_numpy_names() -> None:
    """These modules use names that NumPy has removed. They get a stand-in, and NumPy itself stays as it is."""

    def percentile(*arguments: Any, interpolation: Any = "linear", **options: Any) -> Any:
        return np.percentile(*arguments, method=interpolation, **options)

    older = types.ModuleType("numpy")
    vars(older).update(vars(np), percentile=percentile, int=int, float=float, compat=types.SimpleNamespace(long=int))
    vars(older)["__getattr__"] = functools.partial(getattr, np)  # for the submodules that NumPy imports late
    for module in (data_utils, dynamic_crf_layer, language_pair_dataset, token_block_dataset):
        module.np = older


def _with_unsigned_norms_named(upgrade: Callable[..., Any], state: dict[str, Any]) -> dict[str, Any]:
    """A model's `load_state_dict` is not shown the stored options, and in format 1 only they name a user's norm."""
    state = upgrade(state)
    options = state["cfg"].get("model") if state.get("cfg") else None
    if isinstance(options, (dict, DictConfig)) and "norm_loss_terms" in options and "qk_norm" not in options:
        for name in {options[key] for key in map(str, options) if key.endswith("norm")} & NORMS.keys():
            if not is_built_in(NORMS[name]):
                state["model"][f"{UNSIGNED}.{name}"] = torch.zeros(0)
                # It may have been given PN's groups, whatever its own default.
                groups = set(re.findall(r"\.is_\w+_groups(\d+)", " ".join(state["model"])))
                if len(groups) == 1:
                    options["norm_groups"] = int(*groups)
    return state


# For a task, when one of our models is built for it.


def mend_task(task: Any, model: Any) -> None:
    wrap(task, "get_batch_iterator", functools.partial(_with_whole_stable_batches, task))
    wrap(task, "build_generator", _with_alignments)
    if isinstance(task, LanguageModelingTask):
        longest = model.max_positions() - bool(task.args.add_bos_token)
        _fit_samples(task, longest)
        wrap(task, "eval_lm_dataloader", functools.partial(_with_room_for_context, task, longest))
    for script in map(sys.modules.get, ("fairseq_cli.train", "__main__", "__mp_main__")):
        if (step := getattr(script, "validate_and_save", None)) and not isinstance(step, functools.partial):
            wrap(script, "train", _unless_processes_train_apart)
            wrap(script, "validate_and_save", functools.partial(_with_every_save, script))


def _with_whole_stable_batches(task: Any, stock: Callable[..., Any], dataset: Any, *rest: Any, **options: Any) -> Any:
    """Builds from fairseq's main branch group sentences with a seed that depends on the epoch in which the process
    starts. A resumed run must have the first epoch's groups, as an uninterrupted one does."""
    if "batch_by_size" not in vars(dataset):
        dataset.batch_by_size = functools.partial(_keeping_last_batch, dataset.batch_by_size)
    rebuilt = options.get("disable_iterator_cache") or options.get("update_epoch_batch_itr")
    if rebuilt or not task.can_reuse_epoch_itr(dataset) or dataset in task.dataset_to_epoch_iter:
        return stock(dataset, *rest, **options)
    iterator = stock(dataset, *rest, **options | {"epoch": 1})
    iterator.epoch = max(options.get("epoch", 1), 1)
    return iterator


def _keeping_last_batch(batch_by_size: Callable[..., Any], indices: Any, *rest: Any, **limits: Any) -> list[Any]:
    """Those builds also drop the last batch, unless its size is a multiple of 8."""
    batches = list(batch_by_size(indices, *rest, **limits))
    batched = sum(map(len, batches))
    return batches + [np.asarray(indices[batched:])] if batched < len(indices) else batches


def _with_alignments(build_generator: Callable[..., Any], models: Any, *rest: Any, **options: Any) -> Any:
    """The hub interface does not tell a model that alignments are wanted, and takes `True` for their kind."""
    generator = build_generator(models, *rest, **options)
    if isinstance(generator, SequenceGeneratorWithAlignment):
        vars(generator).setdefault("extract_alignment", utils.extract_hard_alignment)
        for decoder in (model.decoder for model in models if isinstance(model.decoder, Decoder)):
            decoder.wants_alignment = True
    return generator


def _fit_samples(task: Any, longest: int) -> None:
    """`fairseq-eval-lm` cuts text into 1,024-token samples unless told otherwise, then skips those too long: all."""
    if task.args.tokens_per_sample > longest:
        logger.info(f"using --tokens-per-sample {longest}, the longest that this model takes")
        task.args.tokens_per_sample = longest


def _with_room_for_context(task: Any, longest: int, stock: Callable[..., Any], dataset: Any, **options: Any) -> Any:
    """`--context-window` is taken from those 1,024 too, before the model's own length is known."""
    window = options.get("context_window", 0)
    if window >= longest:
        raise ValueError(f"--context-window must be less than the model's {longest} positions, not {window}.")
    if task.args.tokens_per_sample + window > longest:
        _fit_samples(task, longest - window)
        split = next(name for name, loaded in task.datasets.items() if loaded is dataset)
        task.load_dataset(split)
        dataset = task.dataset(split)
    return stock(dataset, **options)


def _unless_processes_train_apart(train: Callable[..., Any], *arguments: Any) -> Any:
    """With a world size of 1, fairseq ignores that torchrun has started others."""
    if dist.is_torchelastic_launched() and not dist.is_initialized() and (count := os.environ["WORLD_SIZE"]) != "1":
        raise ValueError(
            f"torchrun started {count} processes, but --distributed-world-size is 1, so each would train a model of "
            f"its own into the same folder. Pass --distributed-world-size {count}."
        )
    return train(*arguments)


def _with_every_save(
    script: Any, stock: Callable[..., Any], cfg: Any, trainer: Any, task: Any, epochs: Any, subsets: Any, ended: bool
) -> Any:
    """At an epoch's end, fairseq goes by the intervals in epochs alone. So it may not save after the last epoch, and
    a save by updates that falls there is neither validated nor kept."""
    if not isinstance(trainer.get_model(), NormComparisonModel):
        return stock(cfg, trainer, task, epochs, subsets, ended)
    if cfg.checkpoint.patience > 0:
        _keep_patience_with(trainer.optimizer, vars(script.should_stop_early))
    saving, interval = cfg.checkpoint, cfg.checkpoint.save_interval_updates
    by_updates = ended and interval > 0 and trainer.get_num_updates() % interval == 0
    if not (by_updates or (ended and epochs.epoch == cfg.optimization.max_epoch)):
        return stock(cfg, trainer, task, epochs, subsets, ended)
    usual = saving.save_interval, cfg.dataset.validate_interval
    saving.save_interval = cfg.dataset.validate_interval = 1
    try:
        return stock(cfg, trainer, task, epochs, subsets, ended)
    finally:
        saving.save_interval, cfg.dataset.validate_interval = usual


def _keep_patience_with(optimizer: Any, count: dict[str, Any]) -> None:
    """fairseq counts in a function's attributes, which a resume forgets. The optimizer's state is saved with it."""
    group = next(iter(optimizer.param_groups))
    if group.get(PATIENCE_KEY) is not count:
        count.clear()
        count.update(group.get(PATIENCE_KEY, {}))
        group[PATIENCE_KEY] = count


# For an optimizer, before its first update.


def mend_optimizer(optimizer: Any) -> None:
    if isinstance(optimizer, AMPOptimizer):
        optimizer.step = functools.partial(_step_unscaled_once, optimizer)


def _step_unscaled_once(optimizer: AMPOptimizer) -> None:
    """`--amp` unscales through the inner optimizer and steps through the outer one. The scaler takes them for two,
    and divides the gradients by the loss scale twice."""
    optimizer.scaler.step(optimizer.optimizer)
    optimizer.scaler.update()
