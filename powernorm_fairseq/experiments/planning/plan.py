"""From a request to the runs that it asks for. Whatever can be refused is refused here, before any training."""

import itertools
import json
import shlex
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from fairseq import models, utils
from fairseq.data import Dictionary

from ... import hardware
from ...data_prep.corpus import DataOptions
from ...data_prep.pipeline import prepare
from ...data_prep.prepared import Prepared, is_data_bin
from ...errors import UserError
from ...norms import PowerNorm
from . import recipe
from .identity import identity, ignored_in_training
from .recipe import WORLD_SIZE, Settings
from .request import Request, spelt
from .run import Run


@dataclass(frozen=True)
class Variant:
    """A norm at one point of a sweep."""

    norm: str
    overrides: Settings
    settings: Settings
    norm_warmup: int


def uses_gpu(request: Request) -> bool:
    if request.fairseq.get("common.cpu") == [True]:
        return False
    return request.launcher == "slurm" or torch.cuda.is_available()  # a cluster's login node has none


def scale_of(request: Request) -> str:
    return request.scale or ("paper" if uses_gpu(request) else "cpu")


def prepare_data(request: Request) -> Prepared:
    sizes = recipe.data_settings(request.corpus.name, scale_of(request)) | request.data
    languages = tuple(language for language in (request.source, request.target) if language)
    options = DataOptions(request.raw, request.downloads, languages, sizes.get("subwords"), sizes.get("train_lines"))
    if request.data and request.raw and is_data_bin(Path(request.raw)):
        raise UserError(f"data.{min(request.data)} cannot apply: {request.raw} is a data-bin, and is used as it is.")
    return prepare(request.corpus, options, request.out.absolute() / "data")


def variants(request: Request) -> list[Variant]:
    for user_dir in request.fairseq.get("common.user_dir", []):  # it may register a norm
        if not Path(user_dir, "__init__.py").exists():
            raise UserError(f"common.user_dir={user_dir} must be a folder with an __init__.py.")
        utils.import_user_module(Namespace(user_dir=user_dir))
    found = []
    for overrides in _sweep(request):
        for norm in request.norms:
            settings = _settings(request, norm, overrides)
            found.append(Variant(norm, overrides, settings, _check_model(settings)))
    return found


def runs(request: Request, planned: list[Variant], data: Prepared) -> list[Run]:
    """Seed by seed, so that a whole comparison is ready as early as can be."""
    scale, found = scale_of(request), {}
    swept = [key for key in request.fairseq if len({str(variant.overrides[key]) for variant in planned}) > 1]
    for seed, variant in itertools.product(request.seeds, planned):
        settings = _for_data(variant.settings, data) | {"common.seed": seed}
        name = f"{variant.norm}-seed{seed}-{identity(settings, data)}"
        row = {
            "corpus": data.label,
            "recipe": request.corpus.name,
            "scale": scale,
            "norm": variant.norm,
            "placement": settings.get("model.placement", "pre"),
            "seed": seed,
            "metric": data.metrics[0],
            "settings": json.dumps(variant.overrides | {f"data.{k}": v for k, v in request.data.items()}),
            "precision": _precision(settings),
            "comparison": identity(_settings(request, "ln", variant.overrides), data),
            "run": name,
            "command": _repeating_command(request, variant, seed),
        }
        title = " ".join([variant.norm, f"seed {seed}", *(f"{key}={variant.overrides[key]}" for key in swept)])
        folder = request.out.absolute() / name
        ignored = ignored_in_training(settings)
        found[name] = Run(folder, data, settings, uses_gpu(request), variant.norm_warmup, ignored, row, title)
    return list(found.values())


def _sweep(request: Request) -> list[Settings]:
    """Every combination of the values given. [a,b] is a sweep as a,b is, so a real list is [[a,b]]."""
    choices = {}
    for key, values in request.fairseq.items():
        bracketed = len(values) == 1 and isinstance(values[0], list)
        choices[key] = values[0] if bracketed and not key.endswith("betas") else values
        if not choices[key]:
            raise UserError(f"{key}=[] gives no value to run with.")
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def _settings(request: Request, norm: str, overrides: Settings) -> Settings:
    gpu = uses_gpu(request)
    composed = recipe.composed(request.corpus.name, scale_of(request), norm)
    automatic: Settings = {"common.user_dir": str(recipe.PACKAGE)}
    if overrides.get("dataset.max_tokens") and "dataset.batch_size" in recipe.flat(composed):
        raise UserError(f"{request.corpus.name} counts a batch in texts: set dataset.batch_size, not max_tokens.")
    if "dataset.batch_size" in overrides:  # which the recipe's limit on tokens would otherwise cap
        automatic["model.norm_loss_terms"] = _loss_terms(recipe.overridden(composed, automatic), overrides)
        automatic |= {"dataset.max_tokens": None, "dataset.required_batch_size_multiple": 1}
    half = overrides.get("common.fp16") or overrides.get("common.amp")
    if not half and request.launcher != "slurm" and hardware.has_bf16(gpu):
        automatic["model.autocast"] = "bf16"
    settings = recipe.overridden(composed, automatic | overrides)

    # update_freq counts an update's batches over all processes, so that the batch is the same on any machine.
    batches = settings.get("optimization.update_freq", [1])
    here = request.launcher_options.get(
        "gpus_per_node", 1 if request.launcher == "slurm" else torch.cuda.device_count()
    )
    devices = here * request.launcher_options.get("nodes", 1) if gpu else 1
    fitting = (count for count in range(devices, 0, -1) if all(size % count == 0 for size in batches))
    processes = settings.get(WORLD_SIZE) or next(fitting)
    if any(size % processes for size in batches):
        raise UserError(
            f"{processes} processes cannot share an update evenly: optimization.update_freq, its number of batches, "
            f"is {batches[0]}. Make it a multiple of {processes}, and each batch smaller to keep the update's size."
        )
    settings |= {WORLD_SIZE: processes, "optimization.update_freq": [size // processes for size in batches]}
    if not gpu and torch.cuda.is_available():
        settings["common.cpu"] = True
    if not gpu and processes > 1:
        settings["distributed_training.distributed_backend"] = "gloo"
    return settings


def _loss_terms(usual: Settings, overrides: Settings) -> int:
    """In a batch of the size that the user gave. How long sentences are is known only if they are cut to a length."""
    sentences = overrides["dataset.batch_size"]
    if context := (usual | overrides).get("task.tokens_per_sample"):
        return sentences * context
    return usual["model.norm_loss_terms"] * sentences // usual.get("dataset.batch_size", sentences)


def _for_data(settings: Settings, data: Prepared) -> Settings:
    if not data.languages:
        return settings
    settings = settings | {"task.source_lang": data.languages[0], "task.target_lang": data.languages[1]}
    if not data.joined_dictionary and settings.get("model.share_all_embeddings"):
        settings |= {"model.share_all_embeddings": False, "model.share_decoder_input_output_embed": True}
    return settings


def _check_model(settings: Settings) -> int:
    """Build the model without memory, to hear its objections now. Returns PowerNorm's warm-up."""
    words = Dictionary()
    task: Any = SimpleNamespace(source_dictionary=words, target_dictionary=words, update_hook=None)
    task.features, task.per_word = words, False
    try:
        with torch.device("meta"):
            model = models.build_model(recipe.nested(settings).model, task)
    except (ValueError, RuntimeError) as error:
        raise UserError(str(error)) from None
    return max((layer.warmup for layer in model.modules() if isinstance(layer, PowerNorm)), default=0)


def _precision(settings: Settings) -> str:
    modes = {"fp16": settings.get("common.fp16"), "amp": settings.get("common.amp")}
    return next(
        (name for name, on in modes.items() if on), "bf16" if settings.get("model.autocast") == "bf16" else "fp32"
    )


def _repeating_command(request: Request, variant: Variant, seed: int) -> str:
    given = {key: getattr(request, key) for key in ("raw", "source", "target") if getattr(request, key)}
    keys = {**{f"data.{key}": value for key, value in request.data.items()}, **variant.overrides}
    keys.setdefault("model.autocast", variant.settings.get("model.autocast", "off"))
    arguments = [f"scale={scale_of(request)}", f"norms={variant.norm}", f"seeds={seed}"]
    arguments += [f"{key}={value}" for key, value in given.items()]
    arguments += [f"{key}={spelt(key, value)}" for key, value in keys.items()]
    return shlex.join(["powernorm", "run", request.corpus.name, *arguments])
