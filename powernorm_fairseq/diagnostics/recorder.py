"""`--diagnostics`: follow fairseq's trainer, and every so many updates measure one of its batches."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from fairseq.logging import progress_bar
from fairseq.modules import AdaptiveInput
from torch import Tensor, nn

from ..models.config import run_setting
from ..models.stack import LayerStack
from . import log_file, measures
from .log_file import Record
from .logits import watching_logits
from .probe import Observation, watching
from .shadow import ShadowStatistics

DEFAULT_INTERVALS = {"cpu": 50, "cuda": 500}  # a GPU's update takes less time than launching the measures does
SPECTRA_EVERY = 10  # records; eigenvalues cost more than all the rest
SHADOW_KEY = "shadow_statistics"


class Recorder:
    """For the first process only. It talks to no other, and draws no random number."""

    def __init__(self, model: Any, optimizer: Any, update: int) -> None:
        cfg = model.options
        self.model, self.shadow = model, ShadowStatistics(model)
        self.stacks = {name: stack for name, stack in model.named_children() if isinstance(stack, LayerStack)}
        self.interval = cfg.diagnostics_interval or DEFAULT_INTERVALS[self.shadow.running.device.type]
        self.last_update = run_setting(cfg, "optimization.max_update", 0)
        self.seen: dict[str, Observation] = {}
        self.logits: dict[str, Tensor] = {}
        self.is_watching = False
        # 0 and 1, where a new BN starts, are far from the statistics of a model that has been trained already.
        fine_tuning = any(run_setting(cfg, f"checkpoint.{key}") for key in ("finetune_from_model", "reset_optimizer"))
        self.shadow.is_blank = update > 0 or fine_tuning
        self._keep_shadow_with(optimizer)
        folder = Path(run_setting(cfg, "checkpoint.save_dir"))
        self.path = folder / log_file.NAME
        log_file.rewind(self.path, update)
        # fairseq's writers, but not its meters, which would put every measure into every line of its log.
        self.dashboards = progress_bar.progress_bar(
            [],
            log_format="none",
            tensorboard_logdir=run_setting(cfg, "common.tensorboard_logdir"),
            wandb_project=run_setting(cfg, "common.wandb_project"),
            wandb_run_name=folder.name,
        )

    def _keep_shadow_with(self, optimizer: Any) -> None:
        """With the optimizer's state, the shadow is saved, resumed and reset, and the model's keys stay fairseq's."""
        group = next(iter(optimizer.param_groups))
        if SHADOW_KEY in group:
            self.shadow.running.copy_(group[SHADOW_KEY])
            self.shadow.is_blank = False
        group[SHADOW_KEY] = self.shadow.running

    @contextlib.contextmanager
    def batch(self, update: int, loss_scale: float) -> Iterator[None]:
        """Around a batch's forward and backward pass, towards update number `update`. A dummy's loss scale is 0."""
        self.is_watching = bool(loss_scale) and not self.seen and self._is_due(update)
        if self.is_watching:
            with (
                watching(self.shadow.sites, loss_scale, self._has_spectra(update)) as self.seen,
                watching_logits(self.model) as self.logits,
            ):
                yield
        else:
            yield
        self.is_watching = False
        self.shadow.end_batch(real=bool(loss_scale))

    def discard(self) -> None:
        self.seen = {}
        self.shadow.discard()

    def commit(self, update: int) -> None:
        """After a successful update. Distances are from the running statistics before it."""
        if self.seen:
            records = [*self._measured(update), *(self._spectra(update) if self._has_spectra(update) else ())]
            log_file.append(self.path, records)
            scalars = {f"{record.measure}/{record.layer}": record.value for record in records if record.rank is None}
            self.dashboards.log(scalars, tag="diagnostics", step=update)
        self.seen = {}
        self.shadow.commit()

    def _is_due(self, update: int) -> bool:
        return (update % self.interval == 0 or update == self.last_update) and not self.shadow.is_blank

    def _has_spectra(self, update: int) -> bool:
        """Often at first, so that a run that stops by epochs or patience has some from its second half."""
        record = update // self.interval
        return record % SPECTRA_EVERY == 0 or record in (1, 2, 4, 6) or update == self.last_update

    def _measured(self, update: int) -> Iterator[Record]:
        for layer, observation in self.seen.items():
            found = measures.forward_distances(observation.moments, self.shadow[layer]) | observation.measures
            values = torch.stack([value.double() for value in found.values()]).tolist()
            yield from (Record(update, layer, name, None, value) for name, value in zip(found, values, strict=True))
        yield from (Record(update, name, "largest_logit", None, float(size)) for name, size in self.logits.items())

    @torch.no_grad()
    def _spectra(self, update: int) -> Iterator[Record]:
        tables: dict[nn.Module, str] = {}
        for name, stack in self.stacks.items():
            tables.setdefault(stack.embed_tokens, f"{name}.embed_tokens")  # a shared one is measured once
        for table, name in tables.items():
            for rank, value in measures.spectrum(_embedding_matrix(table)).items():
                yield Record(update, name, "singular_value", rank, value)


def _embedding_matrix(table: Any) -> Tensor:
    """[V, C]. An adaptive input keeps it as bands, each with its own projection."""
    if isinstance(table, AdaptiveInput):
        return torch.cat([projection(band.weight) for band, projection in table.embeddings])
    return table.weight
