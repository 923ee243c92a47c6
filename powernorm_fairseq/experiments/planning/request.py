"""Read the `key=value` arguments of `powernorm run` and `powernorm prepare`."""

import contextlib
import difflib
import itertools
import json
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pooch
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from ...data_prep import CORPORA, Corpus
from ...data_prep.corpus import SPLITS
from ...errors import UserError
from ...results.design import BASELINE

SCALES = ("paper", "cpu", "smoke", "quickstart")
LAUNCHERS = ("local", "slurm")
TEXT_KEYS = ("scale", "raw", "out", "downloads", "source", "target", "launcher", "baseline")
SIZE_KEYS, FILE_KEYS = ("data.subwords", "data.train_lines"), tuple(f"data.{split}" for split in SPLITS)
COUNT_KEYS = ("jobs", "max_seeds", "max_factor")
OWN_KEYS = (*TEXT_KEYS, *COUNT_KEYS, "norms", "seeds", "tune", "margin", "dry_run", "report", *SIZE_KEYS, *FILE_KEYS)
FIRST_SEEDS, MAX_SEEDS = 5, 10  # with a margin, by default
TRIAL_SEED = 0
MAX_RUNS = 1000  # in one command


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
    jobs: int | None = None  # None: as many as fill the machine
    tune: list[str] = field(default_factory=list)
    max_factor: int = 1024  # how far from its start a tuned value may move
    baseline: str | None = None  # None: ln, which need not be among the norms
    margin: float | None = None
    max_seeds: int = MAX_SEEDS
    dry_run: bool = False
    report: bool = True
    launcher: str | None = None
    launcher_options: dict[str, Any] = field(default_factory=dict)  # submitit's
    data: dict[str, int | None] = field(default_factory=dict)
    file_names: dict[str, str] = field(default_factory=dict)  # by split
    # For each group of fairseq's keys that move together, their values at each step. Most groups have one key.
    axes: dict[tuple[str, ...], list[tuple[Any, ...]]] = field(default_factory=dict)

    def values(self, key: str) -> list[Any]:
        return [step[keys.index(key)] for keys, steps in self.axes.items() if key in keys for step in steps]

    def sweep(self) -> list[dict[str, Any]]:
        """Every combination of the axes' steps."""
        keys = [key for group in self.axes for key in group]
        return [dict(zip(keys, sum(steps, ()), strict=True)) for steps in itertools.product(*self.axes.values())]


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
    given = set()
    for argument in arguments:
        key, equals, text = argument.lstrip("+").partition("=")  # Hydra's + is neither needed nor refused
        given.add(key)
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
        elif key == "tune":
            request.tune = _items(key, text, r"\w+\.\w+", "fairseq's keys, such as optimization.lr")
        elif key == "margin":
            request.margin = parse_margin(text)
        elif key in COUNT_KEYS:
            least = 1 if key == "jobs" else 2
            if not re.fullmatch(r"[1-9][0-9]{0,8}", text) or int(text) < least:
                raise UserError(f"{key} must be a number from {least} to 999,999,999, not {text!r}.")
            setattr(request, key, int(text))
        elif key in ("dry_run", "report"):
            setattr(request, key, one_of(key, text.lower(), ("true", "false")) == "true")
        elif key in FILE_KEYS:
            request.file_names[key.removeprefix("data.")] = text
        elif key in SIZE_KEYS:
            if not re.fullmatch(r"[1-9][0-9]*|null", text):
                raise UserError(f"{key} must be a positive number or null, not {text!r}.")
            request.data[key.removeprefix("data.")] = None if text == "null" else int(text)
        elif key.startswith("launcher."):
            values = _values(key, text)
            request.launcher_options[key.removeprefix("launcher.")] = values[0] if len(values) == 1 else text
        else:
            keys = tuple(each.strip("+ ") for each in key.split(","))
            request.axes[keys] = _steps(keys, text)
    if request.margin and "seeds" not in given:
        request.seeds = list(range(1, min(FIRST_SEEDS, request.max_seeds) + 1))
    _check_search(request, given)
    _check(request)
    return request


def parse_margin(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise UserError(f"margin must be a positive number, in the score's own unit, not {text!r}.")


def _check_search(request: Request, given: set[str]) -> None:
    for key, needed in (("max_seeds", "margin"), ("max_factor", "tune")):
        if key in given and needed not in given:
            raise UserError(f"{key} is the limit of {needed}=, which is not given.")
    baseline = request.baseline or BASELINE
    if (request.baseline or request.margin) and baseline not in request.norms:
        raise UserError(f"The baseline, {baseline}, must be one of the norms: add it, or name another with baseline=.")
    if request.margin and (len(request.norms) < 2 or len(request.seeds) < 2):
        raise UserError("margin needs at least two norms, and at least two seeds to start with.")
    if "max_seeds" in given and request.max_seeds < len(request.seeds):
        raise UserError(f"max_seeds={request.max_seeds} is fewer than the {len(request.seeds)} seeds to start with.")
    if request.tune and TRIAL_SEED in request.seeds:
        raise UserError(f"With tune=, seed {TRIAL_SEED} is kept for the trials: take other seeds.")
    if swept := [key for key in request.tune if len(request.values(key)) > 1]:
        raise UserError(f"{swept[0]} is tuned, so it takes one value, to start from.")


def _check(request: Request) -> None:
    keys = [key for group in request.axes for key in group]
    if twice := [key for key in keys if keys.count(key) > 1 or key in OWN_KEYS]:
        raise UserError(f"{twice[0]} cannot move together with another key, or is also given apart from it.")
    seeds = max(len(request.seeds), request.max_seeds if request.margin else 0) * (2 if request.tune else 1)
    count = len(request.norms) * seeds * math.prod(map(len, request.axes.values()))
    if count > MAX_RUNS:
        amount = f"up to {count:,}" if request.margin or request.tune else f"{count:,}"
        raise UserError(f"That makes {amount} runs, and one command takes at most {MAX_RUNS:,}: split it.")
    for key in ("nodes", "gpus_per_node"):
        if not isinstance(value := request.launcher_options.get(key, 1), int) or value < 1:
            raise UserError(f"launcher.{key} must be a positive number, not {value!r}.")
    if request.jobs and request.launcher:
        raise UserError("jobs counts runs on this machine, and does not go with a launcher.")
    if request.launcher_options and not request.launcher:
        raise UserError(f"launcher.{min(request.launcher_options)} needs launcher=slurm or launcher=local.")
    if ":" in str(request.out.absolute()):
        raise UserError(f"out={request.out} has a colon in its path, which fairseq would read as two paths.")


def _items(key: str, text: str, pattern: str, expected: str) -> list[str]:
    items = [item.strip(" '\"") for item in text.strip("[]").split(",")]
    if not all(re.fullmatch(pattern, item) for item in items):
        raise UserError(f"{key} must be a list of {expected}, not {text!r}.")
    return list(dict.fromkeys(items))


def _steps(keys: tuple[str, ...], text: str) -> list[tuple[Any, ...]]:
    """[a,b] is a sweep as a,b is, so a real list is [[a,b]]. Keys that move together take one value each, as in a:b."""
    values = _values(keys[0], text)
    if len(values) == 1 and isinstance(values[0], list) and not _is_always_list(keys[0]):
        values = values[0]
    if not values:
        raise UserError(f"{keys[0]}=[] gives no value to run with.")
    steps = []
    for value in values:
        parts = value.split(":") if len(keys) > 1 and isinstance(value, str) and ":" in value else None
        if parts and len(parts) != len(keys):
            raise UserError(f"{value} has {len(parts)} values for the {len(keys)} keys {','.join(keys)}.")
        steps.append(tuple(_values(keys[0], part)[0] for part in parts) if parts else (value,) * len(keys))
    return steps


def _is_always_list(key: str) -> bool:
    return key.endswith("betas")


def _values(key: str, text: str) -> list[Any]:
    """By Hydra's grammar, in which `a,b` is a sweep. What that grammar refuses, such as a path, is one string."""
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return [text]
    if not override.is_sweep_override():
        return [override.value()]
    try:
        choices = list(itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1))
    except (HydraException, ValueError, AssertionError):
        raise UserError(f"{key}={text} names no values to run with: list them, as in {key}=1,2.") from None
    if len(choices) > MAX_RUNS:
        raise UserError(f"{key} has more values than the {MAX_RUNS:,} runs that one command takes: split it.")
    return [_values(key, choice)[0] for choice in choices]


def spelt(key: str, value: Any) -> str:
    """A fairseq key's value, written so that `parse_request` reads it back."""
    if isinstance(value, str):
        return value if value and _values(key, value) == [value] else f"'{value}'"
    nested = isinstance(value, list) and not _is_always_list(key)
    return json.dumps([value] if nested else value, separators=(",", ":"))
