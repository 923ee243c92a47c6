"""Hook the one task object that a model is built for, so that fairseq's own tasks and criterions give right results."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fairseq import search
from torch import nn

from ..models.base import NormComparisonModel
from ..models.config import run_setting
from ..norms import BatchAxisNorm
from . import compat
from .beam_search import TwoStageBeamSearch
from .mixed_batches import with_mixed_batches
from .plain_search import with_plain_search
from .update_hook import UpdateHook, hook_of

# With these, processes do not share one set of weights and one update, which running state is pooled over.
UNSUPPORTED = {
    "--ddp-backend fully_sharded": ("distributed_training.ddp_backend", "fully_sharded"),
    "--ddp-backend slowmo": ("distributed_training.ddp_backend", "slowmo"),
    "--use-bmuf": ("optimization.use_bmuf", True),
    "--pipeline-model-parallel": ("distributed_training.pipeline_model_parallel", True),
    "--tpu": ("common.tpu", True),
}


def attach_to_task(task: Any, model: nn.Module, cfg: Any) -> None:
    """For another fairseq architecture's `build_model`: tie the running state of its norms to the trainer's updates."""
    refuse_unsupported(model, cfg)
    if hook_of(task) is None:
        task.update_hook = UpdateHook(task)


def hook_task(task: Any, model: NormComparisonModel) -> None:
    is_first = hook_of(task) is None  # an ensemble builds several models for one task
    attach_to_task(task, model, model.options)
    if is_first:
        compat.mend_task(task, model)
        if model.options.mixed_batches:
            split = run_setting(model.options, "dataset.train_subset", "train")
            compat.wrap(task, "get_batch_iterator", partial(with_mixed_batches, task, split))
        compat.wrap(task, "build_generator", _with_faster_search)


def refuse_unsupported(model: nn.Module, cfg: Any) -> None:
    if any(isinstance(module, BatchAxisNorm) for module in model.modules()):
        for flag, (key, value) in UNSUPPORTED.items():
            # An architecture without a dataclass is given all flags as one namespace.
            if run_setting(cfg, key, getattr(cfg, key.partition(".")[2], None)) == value:
                raise ValueError(f"{flag} is not supported with a batch-axis norm: its running state would be wrong.")


def _with_faster_search(build_generator: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    generator = build_generator(*arguments, **options)
    if type(getattr(generator, "search", None)) is search.BeamSearch:
        generator.search = TwoStageBeamSearch(generator.tgt_dict)
        compat.wrap(generator, "_generate", partial(with_plain_search, generator))
    return generator
