"""From a request to the runs that it asks for."""

import json
import shlex
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ...data_prep.corpus import DataOptions
from ...data_prep.kinds import KINDS, Kind
from ...data_prep.pipeline import prepare
from ...data_prep.prepared import Prepared, is_data_bin
from ...errors import UserError
from ...models.config import given_norm_options
from ...norms import BatchAxisNorm
from ...norms.options import asked_at, options_of
from ...norms.registry import all_options, sited_norms
from ...plugin.architectures import outline
from ...plugin.user_dir import import_user_dir
from ...results.design import BASELINE
from ...results.result import TRIAL, Result
from . import identity, machine, recipe
from .recipe import Settings
from .request import TRIAL_SEED, Request, nearest_key, spelt
from .run import Run

LOSS_TERMS = "model.norm_loss_terms"
REESTIMATE = "model.reestimate"  # no flag of the model: scoring does it


class Variant(NamedTuple):
    """A norm at one point of a sweep."""

    norm: str
    overrides: Settings
    settings: Settings


def prepare_data(request: Request) -> Prepared:
    sizes = recipe.data_settings(request.corpus.name, machine.scale_of(request)) | request.data
    languages = tuple(language for language in (request.source, request.target) if language)
    subwords, lines = sizes.get("subwords"), sizes.get("train_lines")
    options = DataOptions(request.raw, request.downloads, languages, subwords, lines, request.file_names)
    if request.data and request.raw and is_data_bin(Path(request.raw)):
        raise UserError(f"data.{min(request.data)} cannot apply: {request.raw} is a data-bin, and is used as it is.")
    return prepare(request.corpus, options, request.out.absolute() / "data")


def variants(request: Request) -> list[Variant]:
    """These need no data, so a mistake is found before any is prepared."""
    identity.forget_files()
    for user_dir in request.values("common.user_dir"):
        import_user_dir(str(user_dir), "common.user_dir=")
    found = [variant_of(request, norm, point) for point in request.sweep() for norm in request.norms]
    for variant in found[: len(request.norms)]:  # the others are checked with the data
        _outline(variant.settings)
    return found


def variant_of(request: Request, norm: str, overrides: Settings) -> Variant:
    batches = overrides.get(REESTIMATE, 0)
    if type(batches) is not int or batches < 0:
        raise UserError(f"{REESTIMATE} must be a number of batches, or 0 for none, not {batches!r}.")
    return Variant(norm, overrides, _settings(request, norm, overrides))


def values_of(variant: Variant, key: str) -> list[Any]:
    """The different values that a key has in this model. A norm's option has one for each layer that takes it."""
    known = recipe.defaults(variant.settings) | variant.settings | {REESTIMATE: variant.overrides.get(REESTIMATE, 0)}
    if key not in known:
        raise UserError(f"Unknown key {key}: did you mean {nearest_key(key, known)}?")
    if (name := key.removeprefix("model.norm_")) not in all_options():
        return known[key] if isinstance(known[key], list) else [known[key]]
    model = _outline(variant.settings)
    given = given_norm_options(model.options)
    options = [(layer.site, options_of(type(layer))) for layer in sited_norms(model).values()]
    found = (asked_at(site, name, own[name], given) for site, own in options if name in own)
    return list({repr(value): value for value in found}.values())


def runs(request: Request, planned: list[Variant], data: Prepared, seeds: list[int] | None = None) -> list[Run]:
    """Seed by seed, so that a whole comparison is ready as early as can be."""
    keys = dict.fromkeys(key for variant in planned for key in variant.overrides)
    swept = [key for key in keys if len({str(variant.overrides.get(key)) for variant in planned}) > 1]
    unseeded = [(variant, _unseeded_run(request, variant, data)) for variant in planned]
    found: dict[str, Run] = {}
    for seed in seeds or request.seeds:
        for variant, run in unseeded:
            names = {key: getattr(run.planned, key).format(seed=seed) for key in ("run", "model_name")}
            result = replace(run.planned, seed=seed, command=_repeating_command(request, variant, seed), **names)
            own = (f"{key}={variant.overrides[key]}" for key in swept if key in variant.overrides)
            title, settings = " ".join([variant.norm, f"seed {seed}", *own]), run.settings | {"common.seed": seed}
            found.setdefault(result.run, replace(run, settings=settings, planned=result, title=title))
    return list(found.values())


def trial(request: Request, variant: Variant, data: Prepared) -> Run:
    """It has a seed of its own, and is scored on the validation set alone."""
    (run,) = runs(request, [variant], data, [TRIAL_SEED])
    name = run.planned.run.replace(f"-seed{TRIAL_SEED}-", TRIAL)
    title = " ".join([variant.norm, "trial", *(f"{key}={value}" for key, value in variant.overrides.items())])
    return replace(run, score=f"{run.score}-valid", planned=replace(run.planned, run=name), title=title)


def _unseeded_run(request: Request, variant: Variant, data: Prepared) -> Run:
    kind = KINDS[request.corpus.kind]
    settings, shared = (
        _for_data(each, variant.overrides, data, kind)
        for each in (variant.settings, _settings(request, BASELINE, variant.overrides))
    )
    model = _outline(settings)
    asked = variant.overrides.get(REESTIMATE, 0)
    reestimate = asked if any(isinstance(layer, BatchAxisNorm) for layer in model.modules()) else 0
    names = identity.identify(settings, model, shared, data, kind).reestimated(asked, reestimate)
    planned = Result(
        corpus=data.label,
        recipe=request.corpus.name,
        scale=machine.scale_of(request),
        norm=variant.norm,
        placement=model.options.placement,
        seed=0,
        metric=data.metrics[0],
        settings=variant.overrides | {f"data.{key}": value for key, value in request.data.items()},
        precision=machine.precision(settings),
        comparison=names.comparison,
        run=f"{variant.norm}-seed{{seed}}-{identity.digest(names)}",
        model_name=f"{settings['model.norm']}-seed{{seed}}-{names.model}",
        data_hash=data.text_fingerprint or data.fingerprint,
    )
    given = given_norm_options(model.options).items()
    scoring = {f"norm_{name}": value for name, value in given if all_options()[name].scoring_only}
    warmup = max((getattr(layer, "warmup_updates", 0) for layer in sited_norms(model).values()), default=0)
    gpu, memory = machine.uses_gpu(request), machine.memory_needed(model, settings, data)
    out, title = request.out.absolute(), variant.norm
    return Run(out, data, kind, settings, scoring, reestimate, names.score, gpu, warmup, memory, planned, title)


def _settings(request: Request, norm: str, overrides: Settings) -> Settings:
    overrides = {key: value for key, value in overrides.items() if key != REESTIMATE}
    name, placement = request.corpus.name, str(overrides.get("model.placement"))
    composed = recipe.composed(name, machine.scale_of(request), norm, placement)
    automatic: Settings = {"common.user_dir": str(recipe.PACKAGE)} | machine.default_precision(request, overrides)
    if overrides.get("dataset.max_tokens") and "dataset.batch_size" in composed:
        raise UserError(f"{name} counts a batch in texts: set dataset.batch_size, not max_tokens.")
    if overrides.get("dataset.batch_size"):  # which the recipe's limit on tokens would otherwise cap
        automatic |= {"dataset.max_tokens": None, "dataset.required_batch_size_multiple": 1}
    # This stands in until the data is known.
    settings = recipe.overridden(composed, automatic | {LOSS_TERMS: 1} | _with_json_as_keys(overrides))
    recipe.check_sizes(settings)
    recipe.check_best_metric(settings)
    return machine.spread_over_devices(request, settings)


def _with_json_as_keys(overrides: Settings) -> Settings:
    """A scoring option must not reach training inside `model.norm_options`."""
    try:
        options = dict(json.loads(overrides["model.norm_options"]))
    except (KeyError, TypeError, ValueError):
        return overrides  # the model says what is wrong with it
    scoring = [name for name, option in all_options().items() if option.scoring_only and name in options]
    keys = {f"model.norm_{name}": options.pop(name) for name in scoring}
    return overrides | keys | {"model.norm_options": json.dumps(options)}


def _for_data(settings: Settings, overrides: Settings, data: Prepared, kind: Kind) -> Settings:
    if LOSS_TERMS not in overrides:
        settings = settings | {LOSS_TERMS: _loss_terms(settings, data, kind)}
    if data.languages:
        settings = settings | {"task.source_lang": data.languages[0], "task.target_lang": data.languages[1]}
    if not data.joined_dictionary and settings.get("model.share_all_embeddings"):
        settings = settings | {"model.share_all_embeddings": False, "model.share_decoder_input_output_embed": True}
    return settings


def _loss_terms(settings: Settings, data: Prepared, kind: Kind) -> int:
    """In a batch that is normalized together: its limit on tokens, or what its number of samples holds on average."""
    limits = [settings.get("dataset.max_tokens")]
    if samples := settings.get("dataset.batch_size"):
        block = settings.get("task.sample_break_mode") != "eos" and settings.get("task.tokens_per_sample")
        limits.append(round(samples * (block or statistics.fmean(data.lengths("train")) - (not kind.predicts_end))))
    return min(filter(None, limits)) * (settings[recipe.WORLD_SIZE] if settings.get("model.norm_sync") else 1)


def _outline(settings: Settings) -> Any:
    try:
        return outline(recipe.nested(settings).model)
    except (ValueError, RuntimeError, TypeError, ArithmeticError, AssertionError) as error:
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise UserError(cause if isinstance(error, ValueError) else f"This model cannot be built: {cause}") from None


def _repeating_command(request: Request, variant: Variant, seed: int) -> str:
    given = {key: getattr(request, key) for key in ("raw", "source", "target") if getattr(request, key)}
    given |= {f"data.{split}": name for split, name in request.file_names.items()}
    keys = {**{f"data.{key}": value for key, value in request.data.items()}, **variant.overrides}
    keys.setdefault("model.autocast", variant.settings.get("model.autocast", "off"))
    arguments = [f"scale={machine.scale_of(request)}", f"norms={variant.norm}", f"seeds={seed}"]
    arguments += [f"{key}={value}" for key, value in given.items()]
    arguments += [f"{key}={spelt(key, value)}" for key, value in keys.items()]
    return shlex.join(["powernorm", "run", request.corpus.name, *arguments])
