"""Read the `key=value` arguments of `powernorm run` and `powernorm prepare`."""

import difflib
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pooch
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from ...data_prep import CORPORA, Corpus
from ...errors import UserError

SCALES = ("paper", "cpu", "smoke", "quickstart")
LAUNCHERS = ("local", "slurm")
TEXT_KEYS = ("scale", "raw", "out", "downloads", "source", "target", "launcher")
OWN_KEYS = (*TEXT_KEYS, "norms", "seeds", "dry_run", "report", "data.subwords", "data.train_lines")


@dataclass
class Request:
    corpus: Corpus
    out: Path
    downloads: Path = field(default_factory=lambda: Path(pooch.os_cache("powernorm_fairseq")))
    norms: list[str] = field(default_factory=lambda: ["ln", "bn", "pn"])
    seeds: list[int] = field(default_factory=lambda: [1])
    scale: str | None = None
    raw: str | None = None
    source: str | None = None
    target: str | None = None
    dry_run: bool = False
    report: bool = True
    launcher: str | None = None
    launcher_options: dict[str, Any] = field(default_factory=dict)  # submitit's
    data: dict[str, int | None] = field(default_factory=dict)
    fairseq: dict[str, list[Any]] = field(default_factory=dict)  # each key's values; several make a sweep


def nearest_key(key: str, fairseq_keys: Collection[str]) -> str:
    """One of ours, or the same name in another group, or else the most similar."""
    ours = difflib.get_close_matches(key, OWN_KEYS, cutoff=0.8)
    same_name = [other for other in fairseq_keys if other.rpartition(".")[2] == key.rpartition(".")[2]]
    return difflib.get_close_matches(key, ours or same_name or [*OWN_KEYS, *fairseq_keys], n=1, cutoff=0)[0]


def one_of(what: str, value: str, choices: Iterable[str]) -> str:
    if value not in choices:
        raise UserError(f"Unknown {what} {value!r}: choose from {', '.join(choices)}.")
    return value


def parse_request(corpus: str, arguments: list[str]) -> Request:
    request = Request(CORPORA[one_of("corpus", corpus, CORPORA)], out=Path("runs", corpus))
    for argument in arguments:
        key, equals, text = argument.lstrip("+").partition("=")  # Hydra's + is neither needed nor refused
        if not equals or not text:
            raise UserError(f"Expected key=value, not {argument!r}.")
        if key in ("out", "downloads"):
            setattr(request, key, Path(text).expanduser())
        elif key == "raw":
            request.raw = str(Path(text).expanduser()) if text.startswith("~") else text
        elif key in TEXT_KEYS:
            choices = {"scale": SCALES, "launcher": LAUNCHERS}.get(key)
            setattr(request, key, one_of(key, text, choices) if choices else text)
        elif key == "norms":
            request.norms = _items(key, text, r"[A-Za-z]\w*", "names, such as [ln,pn]")
        elif key == "seeds":
            request.seeds = [int(seed) for seed in _items(key, text, r"0|[1-9][0-9]{0,8}", "numbers, such as [1,2]")]
        elif key in ("dry_run", "report"):
            setattr(request, key, one_of(key, text.lower(), ("true", "false")) == "true")
        elif key in OWN_KEYS:
            if not re.fullmatch(r"[1-9][0-9]*|null", text):
                raise UserError(f"{key} must be a positive number or null, not {text!r}.")
            request.data[key.removeprefix("data.")] = None if text == "null" else int(text)
        elif key.startswith("launcher."):
            values = _values(text)
            request.launcher_options[key.removeprefix("launcher.")] = values[0] if len(values) == 1 else text
        else:
            request.fairseq[key] = _values(text)
    if request.launcher_options and not request.launcher:
        raise UserError(f"launcher.{min(request.launcher_options)} needs launcher=slurm or launcher=local.")
    if ":" in str(request.out.absolute()):
        raise UserError(f"out={request.out} has a colon in its path, which fairseq would read as two paths.")
    return request


def _items(key: str, text: str, pattern: str, expected: str) -> list[str]:
    items = [item.strip(" '\"") for item in text.strip("[]").split(",")]
    if not all(re.fullmatch(pattern, item) for item in items):
        raise UserError(f"{key} must be a list of {expected}, not {text!r}.")
    return list(dict.fromkeys(items))


def _values(text: str) -> list[Any]:
    """By Hydra's grammar, in which `a,b` is a sweep. What that grammar refuses, such as a path, is one string."""
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return [text]
    if override.is_sweep_override():
        return [_values(choice)[0] for choice in override.sweep_string_iterator()]
    return [override.value()]


def spelt(key: str, value: Any) -> str:
    """A fairseq key's value, written so that `parse_request` reads it back."""
    if isinstance(value, str):
        return value if value and _values(value) == [value] else f"'{value}'"
    nested = isinstance(value, list) and not key.endswith("betas")  # a bare list would be a sweep
    return json.dumps([value] if nested else value, separators=(",", ":"))
