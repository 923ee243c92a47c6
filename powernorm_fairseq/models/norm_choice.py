"""From a model's options to its norm layers, and the check that a checkpoint has the same ones."""

import json
from collections.abc import Mapping
from typing import Any

from torch import nn

from ..norms import NORMS, BatchAxisNorm, LayerNorm, PowerNormV, RMSNorm, build_norm
from ..norms.batch_axis import SIGNATURE_PREFIX
from ..norms.registry import norm_class, option_names
from .config import Stack, run_setting

# Wang et al.'s penalty weights (mean, spread) for IWSLT14, and the batch size that they were chosen at.
PENALTY_WEIGHTS = {"pre": (0.1, 0.01), "post": (60.0, 0.0)}
PENALTY_LOSS_TERMS = 4096


def make_norm(cfg: Any, stack: Stack, name: str) -> nn.Module:
    mean_weight, spread_weight = PENALTY_WEIGHTS[cfg.placement]
    options = {
        "warmup": run_setting(cfg, "lr_scheduler.warmup_updates", 0),
        "mean_weight": mean_weight,
        "spread_weight": spread_weight,
    }
    if issubclass(norm_class(name), PowerNormV):
        options["groups"] = stack.heads
    known = option_names(name)
    options |= {key: value for key in known if (value := getattr(cfg, f"norm_{key}", None)) is not None}
    options |= _own_options(cfg.norm_options)
    if options.get("groups") == -1:
        options["groups"] = stack.heads
    for key in ("mean_weight", "spread_weight"):
        options[key] *= cfg.norm_loss_terms / PENALTY_LOSS_TERMS

    layer = build_norm(name, stack.width, **{key: value for key, value in options.items() if key in known})
    if isinstance(layer, BatchAxisNorm):
        if layer.eval_batch_stats and stack.causal:
            raise ValueError(f"--norm-eval-batch-stats is refused: in a decoder, {name} would then read the future.")
        if layer.sync and stack.layerdrop:
            raise ValueError("--norm-sync is refused with layer drop: devices that skip different layers would hang.")
    return layer


def _own_options(text: str) -> dict[str, Any]:
    try:
        options = dict(json.loads(text))
    except (ValueError, TypeError):
        raise ValueError(f"--norm-options must be a JSON object, not {text!r}.") from None
    if unknown := set(options).difference(*map(option_names, NORMS)):
        raise ValueError(f"No norm has the option {min(unknown)!r} that --norm-options sets.")
    return options


def check_same_norms(model: nn.Module, stored: Mapping[str, Any]) -> None:
    expected = model.state_dict()
    for path, module in model.named_modules():
        if isinstance(module, (BatchAxisNorm, LayerNorm, RMSNorm)):
            theirs, ours = _norm_at(path, stored), _norm_at(path, expected)
            if theirs != ours:
                raise ValueError(
                    f"The checkpoint has {theirs} at {path}, where this model has {ours}. "
                    "Each norm's training needs a --save-dir of its own."
                )


def _norm_at(path: str, state: Mapping[str, Any]) -> str:
    names = {key.removeprefix(f"{path}.") for key in state if key.startswith(f"{path}.")}
    for name in names:
        if name.startswith(SIGNATURE_PREFIX):
            return name.removeprefix(SIGNATURE_PREFIX).replace("_groups", " with groups=")
    return "ln" if "bias" in names else "rms" if names else "ln_simple or no norm"
