"""Which settings make a run a different one, and which of those make no difference to its training."""

import hashlib
import json
from pathlib import Path

from ...data_prep.prepared import Prepared, fingerprint
from ...norms import NORMS
from ...norms.registry import option_names
from . import recipe
from .recipe import Settings

# These change how a run is carried out or logged, but not its result, so they are no part of its identity.
INCIDENTAL = (
    "task.data",
    "common.user_dir",
    "common.log_",
    "common.tensorboard_logdir",
    "common.wandb_project",
    "dataset.num_workers",
    "model.diagnostics",
    "distributed_training.distributed_backend",
)
EVAL_BATCH_STATS = "model.norm_eval_batch_stats"


def identity(settings: Settings, data: Prepared) -> str:
    """Defaults are left out, so that an option added in a later release makes no finished run look new."""
    deciding = {key: value for key, value in recipe.changed(settings).items() if not key.startswith(INCIDENTAL)}
    if settings["common.user_dir"] != str(recipe.PACKAGE):  # a user's own norm may have been edited
        deciding["code"] = fingerprint(sorted(Path(settings["common.user_dir"]).rglob("*.py")))
    return hashlib.sha256(json.dumps([deciding, data.fingerprint], sort_keys=True).encode()).hexdigest()[:10]


def ignored_in_training(settings: Settings) -> frozenset[str]:
    """The keys that only scoring reads, and the options of norms that this model doesn't have."""
    named = {name for key, name in settings.items() if key.startswith("model.") and key.endswith("norm")}
    taken = {"momentum", "loss_terms", "options"}  # the diagnostics and `make_norm` read these for any norm
    taken.update(*map(option_names, {"ln", *named} & set(NORMS)))
    idle = {f"model.norm_{option}" for name in NORMS for option in option_names(name) - taken}
    searching = {key for key in recipe.defaults(settings) if key.startswith("generation.")}
    return frozenset({*idle, *searching, EVAL_BATCH_STATS})
