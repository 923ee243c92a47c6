"""Hook the one task object that a model is built for, so that fairseq's own tasks and criterions give right results."""

import logging
from collections.abc import Callable
from typing import Any

from fairseq import search
from torch import nn

from ..models.config import run_setting
from ..norms import BatchAxisNorm
from .batching import with_whole_stable_batches
from .beam_search import TwoStageBeamSearch
from .update_hook import UpdateHook

logger = logging.getLogger(__name__)

# With these, processes do not share one set of weights and one update, which running state is pooled over.
UNSUPPORTED = {
    "--ddp-backend fully_sharded": ("distributed_training.ddp_backend", "fully_sharded"),
    "--ddp-backend slowmo": ("distributed_training.ddp_backend", "slowmo"),
    "--use-bmuf": ("optimization.use_bmuf", True),
    "--pipeline-model-parallel": ("distributed_training.pipeline_model_parallel", True),
    "--tpu": ("common.tpu", True),
}


def hook_task(task: Any, model: nn.Module, cfg: Any) -> None:
    _refuse_unsupported(model, cfg)
    _fit_context(task, model)
    if not hasattr(task, "update_hook"):  # an ensemble builds several models for one task
        task.update_hook = UpdateHook(task)
        task.get_batch_iterator = with_whole_stable_batches(task)
        task.build_generator = _with_faster_search(task.build_generator)


def _refuse_unsupported(model: nn.Module, cfg: Any) -> None:
    if any(isinstance(module, BatchAxisNorm) for module in model.modules()):
        for flag, (key, value) in UNSUPPORTED.items():
            if run_setting(cfg, key) == value:
                raise ValueError(f"{flag} is not supported with a batch-axis norm: its running state would be wrong.")


def _fit_context(task: Any, model: Any) -> None:
    """`fairseq-eval-lm` cuts text into 1,024-token samples unless told otherwise, then skips those too long: all."""
    args: Any = getattr(task, "args", None)
    if hasattr(args, "tokens_per_sample") and isinstance(model.max_positions(), int):
        limit = model.max_positions() - bool(args.add_bos_token)
        if args.tokens_per_sample > limit:
            logger.info(f"using --tokens-per-sample {limit}, the longest that this model takes")
            args.tokens_per_sample = limit


def _with_faster_search(build_generator: Callable[..., Any]) -> Callable[..., Any]:
    def build(*arguments: Any, **options: Any) -> Any:
        generator = build_generator(*arguments, **options)
        if type(getattr(generator, "search", None)) is search.BeamSearch:
            generator.search = TwoStageBeamSearch(generator.tgt_dict)
        return generator

    return build
