"""A run's fairseq settings: composed from `configs/`, overridden, checked, and spelt as command-line flags.

Settings are a flat dict such as {"optimization.max_update": 100}, holding only what a recipe or the user set.
"""

import functools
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
from .request import nearest_key, one_of

Settings = dict[str, Any]

PACKAGE = Path(__file__).parents[2]
CONFIGS = PACKAGE / "configs"

ARCHITECTURES = [name for name in MODEL_DATACLASS_REGISTRY if name.endswith("_pn")]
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


@functools.cache
def composed(corpus: str, scale: str, norm: str) -> DictConfig:
    """As `fairseq-hydra-train` composes it. A norm without a file of its own is one that the user registered."""
    has_file = (CONFIGS / "norm" / f"{norm}.yaml").exists()
    GlobalHydra.instance().clear()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the older Hydra syntax, which both fairseqs' Hydras read
        with initialize_config_dir(str(CONFIGS)):
            return compose(corpus, [f"scale={scale}", f"norm={norm}" if has_file else f"model.norm={norm}"])


def data_settings(corpus: str, scale: str) -> dict[str, int]:
    table: Any = OmegaConf.to_container(OmegaConf.load(CONFIGS / "data.yaml"))
    by_corpus, by_scale = table["corpus"].get(corpus, {}), table["scale"].get(scale, {})
    if "subwords" in by_scale:
        subwords = by_scale.pop("subwords")
        by_corpus = {key: min(value, subwords) for key, value in by_corpus.items()}
    return by_corpus | by_scale


@functools.cache
def _schema(group: str, name: str | None) -> DictConfig:
    if group in PLAIN_GROUPS:
        return OmegaConf.structured(FairseqConfig.__dataclass_fields__[group].type)
    if group == "model":
        registry = {arch: MODEL_DATACLASS_REGISTRY[arch] for arch in ARCHITECTURES}
    else:
        registry = TASK_DATACLASS_REGISTRY if group == "task" else REGISTRIES[group]["dataclass_registry"]
    return OmegaConf.structured(registry[one_of(f"{group}._name", str(name), registry)])


@functools.cache
def _defaults(group: str, name: str | None) -> Settings:
    values: Any = OmegaConf.to_container(_schema(group, name), resolve=False, enum_to_str=True)
    return {f"{group}.{key}": value for key, value in values.items()}


def defaults(settings: Settings) -> Settings:
    """fairseq's own value for every key that exists, given the task, criterion and so on that `settings` names."""
    groups = (*PLAIN_GROUPS, *NAME_FLAGS)
    return {k: v for group in groups for k, v in _defaults(group, settings.get(f"{group}._name")).items()}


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


def overridden(recipe: DictConfig, overrides: Settings) -> Settings:
    settings = flat(recipe) | overrides
    known = defaults(settings)
    under_test = "model.encoder_norm" if "model.encoder_norm" in known else "model.decoder_norm"
    for key in overrides:
        if way := (SET_ANOTHER_WAY | {under_test: "norms=[…]"}).get(key):
            raise UserError(f"Set {key} with {way}.")
        if key not in known:
            raise UserError(f"Unknown key {key}: did you mean {nearest_key(key, known)}?")
    # Choosing another criterion, say, leaves out the keys that only the recipe's own one has.
    settings = flat(nested({key: value for key, value in settings.items() if key in known}), resolve=True)
    return {key: _typed(settings, key, value, known[key]) for key, value in settings.items()}


def _typed(settings: Settings, path: str, value: Any, default: Any) -> Any:
    group, _, key = path.partition(".")
    if value == "???":
        return value
    value = [value] if isinstance(default, list) and not isinstance(value, list) else value
    try:
        typed: Any = OmegaConf.merge(_schema(group, settings.get(f"{group}._name")), {key: value})
    except OmegaConfBaseException as error:
        raise UserError(f"{path}={value} is not valid: {str(error).splitlines()[0]}.") from None
    return flat(OmegaConf.create({group: OmegaConf.to_container(typed, enum_to_str=True)}))[path]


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
