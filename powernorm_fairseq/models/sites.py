"""The places of a stack's norms, and the check that a checkpoint has the same norms in them."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from torch import Tensor, nn

from ..norms import NORMS, Site, build_norm, signature
from ..norms.registry import sited_norms
from .config import SharedOptions, Stack, given_norm_options, run_setting
from .placements import PLACEMENTS, Placement

# Checkpoints of format 1 have no signature on a user's norm. Loading gives them a key `UNSIGNED.NAME` for each.
UNSIGNED = "unsigned"


class Sites:
    def __init__(self, cfg: SharedOptions, stack: Stack) -> None:
        self.stack, self.options = stack, given_norm_options(cfg)
        self.placement: type[Placement] = PLACEMENTS.find(cfg.placement)
        self.site = partial(
            Site,
            stack=stack.side,
            width=stack.width,
            heads=stack.heads,
            normalizes_sum=self.placement.normalizes_sum,
            layerdrop=stack.layerdrop,
            lr_warmup=run_setting(cfg, "lr_scheduler.warmup_updates", 0),
            loss_terms=cfg.norm_loss_terms,
        )

    def norm(self, name: str, role: str, depth: int) -> nn.Module:
        return build_norm(name, self.site(role=role, depth=depth), **self.options)


def with_checked_norms(model: nn.Module, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state dict to load."""
    state = {key: value for key, value in stored.items() if not key.startswith(f"{UNSIGNED}.")}
    for path, layer in sited_norms(model).items():
        name, own = NORMS.name_of(layer), layer.state_dict()
        if f"{UNSIGNED}.{name}" in stored and (key := signature.PREFIX + signature.own_signature(name)) in own:
            state[f"{path}.{key}"] = own[key]
        found = {key.removeprefix(f"{path}."): value for key, value in state.items() if key.startswith(f"{path}.")}
        theirs, ours = (signature.identify(each, NORMS) for each in (found, own))
        if theirs != ours:
            raise ValueError(f"The checkpoint has {theirs} at {path}, where this model has {ours}. " + _advice(model))
    return state


def _advice(model: nn.Module) -> str:
    cfg, same_flags = model.options, "give the norm flags that it was trained with"
    restored = run_setting(cfg, "checkpoint.restore_file", "checkpoint_last.pt") != "checkpoint_last.pt"
    resumes = Path(run_setting(cfg, "checkpoint.save_dir", ""), "checkpoint_last.pt").exists()
    if restored or (run_setting(cfg, "checkpoint.finetune_from_model") and not resumes):
        return f"Weights that were trained under one norm do not suit another: to fine-tune them, {same_flags}."
    return f"To resume it, {same_flags}. Another norm's training needs a --save-dir of its own."
