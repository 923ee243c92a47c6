"""A run's fairseq settings: composed from `configs/`, overridden, checked, and spelt as command-line flags.

Settings are a flat dict such as {"optimization.max_update": 100}, holding only what a recipe or the user set.
"""

import functools
import json
import warnings
from pathlib import Path
from typing import Any

from fairseq.dataclass.configs import FairseqConfig
from fairseq.models import MODEL_DATACLASS_REGISTRY
from fairseq.registry import REGISTRIES
from fairseq.tasks import TASK_DATACLASS_REGISTRY
from hydra.core.global_hydra import GlobalHydra
from hydra.experimental import compose, initialize_config_dir
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ...errors import UserError
from ...plugin import architectures
from ...registry import is_built_in
from .request import nearest_key, one_of

Settings = dict[str, Any]

PACKAGE = Path(__file__).parents[2]
CONFIGS = PACKAGE / "configs"

# A recipe has sizes of its own, which would override a preset's.
ARCHITECTURES = [name for name, architecture in architectures.ARCHITECTURES.items() if not architecture.defaults]
WORLD_SIZE = "distributed_training.distributed_world_size"
PLAIN_GROUPS = ("common", "dataset", "optimization", "checkpoint", "distributed_training", "ema", "generation")
# The groups whose keys depend on their `_name`, and the flag that gives the name.
NAME_FLAGS = {
    "task": "--task",
    "model": "--arch",
    "criterion": "--criterion",
    "optimizer": "--optimizer",
    "lr_scheduler": "--lr-scheduler",
}
SET_ANOTHER_WAY = {
    "common.seed": "seeds=[…]",
    "model.norm": "norms=[…]",
    "task.data": "raw=DIR",
    "checkpoint.save_dir": "out=DIR",
    "common.bf16": "model.autocast=bf16",  # as a flag, it would mean a TPU
}
POSITIVE = (
    "dataset.max_tokens",
    "dataset.max_tokens_valid",
    "dataset.batch_size",
    "optimization.update_freq",
    "task.tokens_per_sample",
    "model.norm_loss_terms",
    WORLD_SIZE,
)


def composed(corpus: str, scale: str, norm: str, placement: str) -> Settings:
    """As `fairseq-hydra-train` composes it. A norm or a placement has a file only if it needs one."""
    has_file = (CONFIGS / "norm" / f"{norm}.yaml").exists()
    own_recipe = f"{placement}.yaml" in (path.name for path in (CONFIGS / "placement").iterdir())
    own_recipe = own_recipe and "- placement:" in (CONFIGS / f"{corpus}.yaml").read_text(encoding="utf-8")
    choices = [f"scale={scale}", f"norm={norm}" if has_file else f"model.norm={norm}"]
    return _composed(corpus, (*choices, *[f"placement={placement}"] * own_recipe))


@functools.cache
def _composed(corpus: str, choices: tuple[str, ...]) -> Settings:
    GlobalHydra.instance().clear()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the older Hydra syntax, which both fairseqs' Hydras read
        with initialize_config_dir(str(CONFIGS)):
            return flat(compose(corpus, list(choices)))


def data_settings(corpus: str, scale: str) -> dict[str, int]:
    table: Any = OmegaConf.to_container(OmegaConf.load(CONFIGS / "data.yaml"))
    by_corpus, by_scale = table["corpus"].get(corpus, {}), table["scale"].get(scale, {})
    if "subwords" in by_scale:
        subwords = by_scale.pop("subwords")
        by_corpus = {key: min(value, subwords) for key, value in by_corpus.items()}
    return by_corpus | by_scale


def _schema(group: str, name: str | None) -> Any:
    """The dataclass. A model's is replaced whenever a norm is registered."""
    if group in PLAIN_GROUPS:
        return FairseqConfig.__dataclass_fields__[group].type
    if group == "model":
        registry = {arch: MODEL_DATACLASS_REGISTRY[arch] for arch in ARCHITECTURES}
    else:
        registry = TASK_DATACLASS_REGISTRY if group == "task" else REGISTRIES[group]["dataclass_registry"]
    return registry[one_of(f"{group}._name", str(name), registry)]


@functools.cache
def _defaults(group: str, schema: type) -> Settings:
    values: Any = OmegaConf.to_container(OmegaConf.structured(schema), resolve=False, enum_to_str=True)
    return {f"{group}.{key}": value for key, value in values.items()}


def defaults(settings: Settings, only_ours: bool = False) -> Settings:
    """The value of every key that exists, given the task, criterion and so on that `settings` names."""
    schemas = {group: _schema(group, settings.get(f"{group}._name")) for group in (*PLAIN_GROUPS, *NAME_FLAGS)}
    chosen = [(group, schema) for group, schema in schemas.items() if not only_ours or is_built_in(schema)]
    return {key: value for group, schema in chosen for key, value in _defaults(group, schema).items()}


def changed(settings: Settings) -> Settings:
    """Those that differ from fairseq's defaults, and the number of processes, whose default varies by machine."""
    stock = defaults(settings)
    return {key: value for key, value in settings.items() if value != stock[key] or key == WORLD_SIZE}


def flat(config: DictConfig, resolve: bool = False) -> Settings:
    groups: Any = OmegaConf.to_container(config, resolve=resolve)
    return {f"{group}.{key}": value for group, keys in groups.items() for key, value in keys.items()}


def nested(settings: Settings) -> DictConfig:
    groups: dict[str, Settings] = {}
    for path, value in settings.items():
        group, _, key = path.partition(".")
        groups.setdefault(group, {})[key] = value
    return OmegaConf.create(groups)


def overridden(recipe: Settings, overrides: Settings) -> Settings:
    settings = recipe | overrides
    known = defaults(settings)
    under_test = "model.encoder_norm" if "model.encoder_norm" in known else "model.decoder_norm"
    for key in overrides:
        if way := (SET_ANOTHER_WAY | {under_test: "norms=[…]"}).get(key):
            raise UserError(f"Set {key} with {way}.")
        if key not in known:
            raise UserError(f"Unknown key {key}: did you mean {nearest_key(key, known)}?")
    # Choosing another criterion, say, leaves out the keys that only the recipe's own one has.
    try:
        settings = flat(nested({key: value for key, value in settings.items() if key in known}), resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key} is not valid: {str(error).splitlines()[0]}.") from None
    for path, value in settings.items():
        if value == "???" and path in overrides:
            raise UserError(f"{path} needs a value.")
        if value != "???":
            group, listed = path.partition(".")[0], isinstance(known[path], list) and not isinstance(value, list)
            schema = _schema(group, settings.get(f"{group}._name"))
            settings[path] = _typed(schema, path, json.dumps([value] if listed else value))
    return settings


@functools.cache  # merging takes milliseconds, and a sweep repeats nearly all of its values
def _typed(schema: type, path: str, as_json: str) -> Any:
    key, value = path.partition(".")[2], json.loads(as_json)
    try:
        typed: Any = OmegaConf.to_container(
            OmegaConf.merge(OmegaConf.structured(schema), {key: value}), enum_to_str=True
        )
    except (OmegaConfBaseException, TypeError) as error:
        raise UserError(f"{path}={value} is not valid: {str(error).splitlines()[0]}.") from None
    return typed[key]


def check_sizes(settings: Settings) -> None:
    """Those that planning itself computes with."""
    for key in settings.keys() & POSITIVE:
        values = settings[key] if isinstance(settings[key], list) else [settings[key]]
        optional = key in ("dataset.max_tokens", "dataset.batch_size") and values == [None]
        if not optional and not (values and all(isinstance(value, int) and value > 0 for value in values)):
            raise UserError(f"{key} must be a positive number, not {settings[key]}.")
    if not (settings.get("dataset.max_tokens") or settings.get("dataset.batch_size")):
        raise UserError("A batch needs a size: dataset.max_tokens and dataset.batch_size cannot both be null.")


def check_best_metric(settings: Settings) -> None:
    """fairseq would find out only at its first validation."""
    by_accuracy = settings.get("checkpoint.best_checkpoint_metric") == "accuracy"
    if by_accuracy and not settings.get("criterion.report_accuracy"):
        raise UserError(
            "The best checkpoint is chosen by accuracy, which this criterion does not report. To go by the loss, add "
            "checkpoint.best_checkpoint_metric=loss checkpoint.maximize_best_checkpoint_metric=false."
        )


def flags(settings: Settings, groups: Any) -> list[str]:
    """The command-line spelling of the settings in these groups."""
    arguments: list[str] = []
    for path, value in changed(settings).items():
        group, _, key = path.partition(".")
        if group in groups and path != "task.data" and value is not None:
            arguments.append(NAME_FLAGS[group] if key == "_name" else "--" + key.replace("_", "-"))
            if not isinstance(value, bool):  # a flag turns its default round
                arguments.append(",".join(map(str, value)) if isinstance(value, list) else str(value))
    return arguments
