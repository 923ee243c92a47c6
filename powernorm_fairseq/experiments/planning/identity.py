"""A trained model is named by all that decides it, and a score by its model and its scoring."""

import functools
import hashlib
import json
import re
from collections.abc import Set
from pathlib import Path
from typing import Any, NamedTuple

from ...data_prep.kinds import Kind
from ...data_prep.prepared import Prepared, fingerprint
from ...errors import UserError
from ...models.config import given_norm_options
from ...models.placements import PLACEMENTS
from ...norms import NORMS
from ...norms.options import options_of, values_at
from ...norms.registry import sited_norms
from . import recipe
from .own_code import deciding_code
from .recipe import Settings

# Raise one whenever the same settings would give another model, or the same model another score, beyond rounding.
# A norm has a `revision` of its own. tests/test_revisions.py fails if one of these is forgotten.
TRAINING_REVISION, SCORING_REVISION = 1, 1

# These change how a run is carried out or logged, but not its result.
INCIDENTAL = (
    "task.data",
    "common.cpu",
    "common.user_dir",
    "common.log_",
    "common.tensorboard_logdir",
    "common.wandb_project",
    "dataset.num_workers",
    "model.diagnostics",
    "distributed_training.distributed_backend",
)
BATCHING = "dataset.max_tokens_valid"
SCORING = ("generation.", BATCHING)
OF_NORMS = re.compile(r"model\.(norm(_.*)?|(en|de)coder_(\w+_)?norm)")
FILE_KEYS = ("checkpoint.finetune_from_model", "checkpoint.restore_file", "generation.lm_path")


class Identity(NamedTuple):
    model: str
    score: str
    comparison: str  # shared by runs that differ in their norm alone

    def reestimated(self, asked: int, batches: int) -> "Identity":
        """`batches` is 0 for a model without running statistics, however many were `asked` for."""
        score = digest(self.score, batches) if batches else self.score
        return Identity(self.model, score, digest(self.comparison, asked) if asked else self.comparison)


def identify(settings: Settings, outline: Any, shared: Settings, data: Prepared, kind: Kind) -> Identity:
    """`outline` is the model of `settings`. `shared` has the same settings, but with the baseline for a norm."""
    deciding = _deciding(settings)
    # These reach a model only through its layers, so what the layers are given stands for them.
    of_norms = set(filter(OF_NORMS.fullmatch, deciding))
    training = {key: value for key, value in deciding.items() if key not in of_norms and not key.startswith(SCORING)}
    scoring = {key: value for key, value in deciding.items() if key.startswith(SCORING if kind.searches else BATCHING)}
    reads_test = "test" in settings.get("dataset.train_subset", "") + settings.get("dataset.valid_subset", "")
    placement, norms = PLACEMENTS[outline.options.placement], frozenset(map(type, sited_norms(outline).values()))
    user_dir = settings["common.user_dir"]

    model = digest(
        TRAINING_REVISION,
        training,
        _layers(outline, scoring_only=False),
        _code(user_dir, norms | {placement}),
        _data(data, reads_test),
    )
    score = digest(
        SCORING_REVISION, model, scoring, _layers(outline, scoring_only=True), _data(data, True), data.metrics
    )
    revisions = TRAINING_REVISION, SCORING_REVISION
    comparison = digest(revisions, _deciding(shared), _code(user_dir, frozenset([placement])), _data(data, True))
    return Identity(model, score, comparison)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_stable_name).encode()).hexdigest()[:10]


def _stable_name(value: Any) -> str:
    """Of a default such as a function, the same in every process."""
    return re.sub(r" at 0x\w+", "", repr(sorted(map(repr, value)) if isinstance(value, Set) else value))


def forget_files() -> None:
    """Files are read once for a plan, and anew for the next."""
    for cached in (_code, _data, _content):
        cached.cache_clear()


def _deciding(settings: Settings) -> Settings:
    """Our defaults can change, so they count. Those that are off do not, so that a new option makes no run look new."""
    ours = recipe.defaults(settings, only_ours=True)
    values = _unless_left_off(ours, settings) | {k: v for k, v in recipe.changed(settings).items() if k not in ours}
    values |= {key: _content(key, values[key]) for key in FILE_KEYS if values.get(key)}
    if values.get("checkpoint.patience", -1) <= 0 and "plateau" not in values.get("lr_scheduler._name", ""):
        values.pop("dataset.validate_interval_updates", None)  # nothing acts on a validation between two saves
    return {key: value for key, value in values.items() if not key.startswith(INCIDENTAL)}


def _unless_left_off(defaults: Settings, given: Settings) -> Settings:
    values = {key: given.get(key, default) for key, default in defaults.items()}
    return {key: value for key, value in values.items() if value != defaults[key] or value not in (None, False)}


def _layers(outline: Any, scoring_only: bool) -> Settings:
    """Each norm with the options that it ends up with, whether they were given or are its defaults."""
    given, found = given_norm_options(outline.options), {}
    for path, layer in sited_norms(outline).items():
        options = options_of(type(layer))
        defaults = {name: option.default for name, option in options.items() if option.scoring_only == scoring_only}
        own = _unless_left_off(defaults, values_at(layer.site, type(layer), given))
        found[path] = NORMS.name_of(layer), getattr(layer, "revision", 1), own
    return found


@functools.cache
def _code(user_dir: str, used: frozenset[type]) -> list[str]:
    return [] if Path(user_dir).resolve() == recipe.PACKAGE.resolve() else deciding_code(Path(user_dir), used)


@functools.cache
def _data(data: Prepared, with_test: bool) -> str:
    return data.fingerprint_of(with_test)


@functools.cache
def _content(key: str, path: str) -> str:
    if not Path(path).is_file():
        raise UserError(f"{key}={path} is not a file.")
    return fingerprint([Path(path)])
