"""How a norm describes its options. Flags, their help and a run's identity are derived from this.

An option is a parameter of the class's `__init__`. `Annotated[TYPE, Option(...)]` says more about it.
"""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, get_args, get_origin

from torch import nn


@dataclass(frozen=True)
class Site:
    """Where a norm stands in a model, and how that model is trained. The layer carries it as `site`."""

    stack: str  # encoder or decoder
    role: str  # embedding, self_attn, encoder_attn, ffn or final; "_output" is added behind a block
    width: int
    depth: int  # its layer, from 1; 0 at the embeddings, and one past the last layer for the final norm
    heads: int
    normalizes_sum: bool = False  # the placement puts it on the residual path, as post-norm does
    layerdrop: float = 0.0
    lr_warmup: int = 0  # in updates
    loss_terms: int = 4096  # how many the summed loss of a batch has


@dataclass(frozen=True)
class Option:
    help: str = ""
    default_at: Callable[[Site], Any] | None = None  # in a model, this replaces the parameter's own default
    fit_to: Callable[[Any, Site], Any] | None = None  # in a model, every value passes through this
    scoring_only: bool = False  # it changes nothing in training
    proportion: bool = False  # it lies between 0 and 1, so tuning scales its odds
    # These two are read from the parameter.
    kind: type | None = None
    default: Any = ...  # for a parameter that has none


def options_of(cls: type) -> dict[str, Option]:
    """With those that the class hands to its parents as `**options`. A default of its own overrides all of theirs."""
    found: dict[str, Option] = {}
    for each in (each for each in cls.__mro__ if "__init__" in vars(each) and each is not nn.Module):
        parameters = _parameters(vars(each)["__init__"])[2:]
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                theirs = _described(parameter)
                own = found.setdefault(parameter.name, theirs)
                if not own.help:
                    found[parameter.name] = replace(theirs, default=own.default, default_at=own.default_at)
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function, eval_str=True).parameters.values())
    except NameError:  # a type that is imported only for type checking
        return list(inspect.signature(function).parameters.values())


def _described(parameter: inspect.Parameter) -> Option:
    hint = parameter.annotation
    kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    option = next((note for note in notes if isinstance(note, Option)), Option())
    if kind not in (int, float, bool, str):
        kind = str if isinstance(parameter.default, str) else None
    return replace(option, kind=kind, default=... if parameter.default is parameter.empty else parameter.default)


def values_at(site: Site, cls: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """What the class is passed there: the options that were given, or that depend on the site.

    `given` may hold other norms' options too.
    """
    values = {}
    for name, option in options_of(cls).items():
        if (value := asked_at(site, name, option, given)) is not ...:
            value = option.fit_to(value, site) if option.fit_to else value
            if name in given or option.default_at or value is not option.default:
                values[name] = value
    return values


def asked_at(site: Site, name: str, option: Option, given: Mapping[str, Any]) -> Any:
    """An option's value as a user would give it, before it is fitted to the site."""
    if name in given:
        return _typed(given[name], option)
    return option.default_at(site) if option.default_at else option.default


def _typed(value: Any, option: Option) -> Any:
    """A flag of no particular type arrives as text."""
    if isinstance(value, str) and option.kind is not str:
        try:
            value = json.loads({"True": "true", "False": "false"}.get(value, value))
        except ValueError:
            return value
    if option.kind is int and isinstance(value, float) and value.is_integer():
        return int(value)
    return float(value) if option.kind is float and isinstance(value, int) else value


def require(condition: bool, option: str, value: object, expected: str) -> None:
    if not condition:
        raise ValueError(f"The norm option {option} must be {expected}, not {value!r}.")


def _count_groups(groups: int, site: Site) -> int:
    return site.heads if groups == -1 else groups


# Options that several norms have.
Eps = Annotated[float, Option("added under every square root")]
_GROUPS = Option("groups of the layer scale: 0 is off, and -1 is one for each attention head", fit_to=_count_groups)
Groups = Annotated[int, _GROUPS]
GroupsByHead = Annotated[int, replace(_GROUPS, default_at=lambda site: site.heads)]
Warmup = Annotated[int, Option("warm-up in updates; by default the learning rate's", lambda site: site.lr_warmup)]
