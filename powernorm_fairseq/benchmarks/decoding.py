"""`fairseq-generate` and `fairseq-eval-lm`, by us and by stock fairseq on the same LayerNorm weights."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..checkpoints.saved import LAST
from ..errors import UserError
from ..experiments.planning import plan
from ..experiments.planning.request import parse_request
from ..experiments.planning.run import Run
from ..experiments.runner import ensure
from . import ctranslate
from .contenders import planned, stock, with_settings
from .measure import Comparison, Sample, compared, interleaved, run_command

PAIRS = [("ln", "stock"), ("pn", "ln")]
MEAN_LENGTH = 24  # of the test set, which untrained weights would not keep to
FIXED_LENGTH = ["--min-len", str(MEAN_LENGTH), "--max-len-b", str(MEAN_LENGTH)]
LONG_TEXT = ["--gen-subset", "train"]  # the test set would take a second


def benchmark(corpus: str, keys: list[str], gpu: bool) -> Iterator[Comparison]:
    rounds = 1 if gpu else 3
    with tempfile.TemporaryDirectory() as scratch:
        ln, pn = _trained(corpus, keys, "ln,pn")
        files = {"ln": ln.model_file, "pn": pn.model_file, "stock": _saved(ln, Path(scratch, "stock"), ln.model_file)}
        yield from _compare(
            ln, "trained cpu-scale model", files, _one_in(1 if gpu else 4) if ln.data.languages else LONG_TEXT, rounds
        )
        if not gpu:
            run = planned(corpus, [*keys, "scale=paper", "norms=ln"])
            files = {
                name: _saved(with_settings(run, {"model.norm": name}), Path(scratch, name)) for name in ("ln", "pn")
            }
            files["stock"] = _saved(run, Path(scratch, "paper-stock"), files["ln"])
            options = [*_one_in(24), *FIXED_LENGTH] if run.data.languages else []
            yield from _compare(run, "untrained paper model", files, options, rounds)


def against_ctranslate2(corpus: str, keys: list[str], gpu: bool) -> Iterator[Comparison]:
    if gpu:
        return
    (ln,) = _trained(corpus, keys, "ln")
    yield ctranslate.compare(f"beam 5, {corpus} trained cpu-scale model", ln.model_file, ln.data.folder, batches=12)
    run = planned(corpus, [*keys, "scale=paper", "norms=ln"])
    with tempfile.TemporaryDirectory() as scratch:
        work = f"beam 5, {corpus} untrained paper model"
        yield ctranslate.compare(work, _saved(run, Path(scratch)), run.data.folder, batches=2, length=MEAN_LENGTH)


def _trained(corpus: str, keys: list[str], norms: str) -> list[Run]:
    """Those of `powernorm run CORPUS scale=cpu`, which are trained now unless they are there already."""
    request = parse_request(corpus, [*keys, "scale=cpu", f"norms={norms}"])
    runs = plan.runs(request, plan.variants(request), plan.prepare_data(request))
    list(ensure(request, runs))
    if not all(run.model_file.exists() for run in runs):
        raise UserError(f"The {corpus} models to decode with could not be trained.")
    return runs


def _one_in(batches: int) -> list[str]:
    return ["--distributed-world-size", str(batches)]  # fairseq-generate then takes the first of that many shards


def _saved(run: Run, folder: Path, stock_copy_of: Path | None = None) -> Path:
    """A checkpoint after one update at a learning rate of zero: new weights of ours, or ours in fairseq's model."""
    settings = {key: value for key, value in run.settings.items() if not key.startswith("lr_scheduler.")}
    command = replace(run, settings=settings | {"lr_scheduler._name": "fixed"}).train_command(folder)
    if stock_copy_of:
        command = [*stock(command), "--finetune-from-model", str(stock_copy_of)]
    once = [
        "--lr",
        "0",
        "--max-update",
        "1",
        "--max-tokens",
        "256",
        "--disable-validation",
        "--no-save-optimizer-state",
    ]
    run_command([*command, *once])
    return folder / LAST


def _compare(run: Run, model: str, files: dict[str, Path], options: list[str], rounds: int) -> Iterator[Comparison]:
    # With this multiple, stock fairseq drops no sentence either.
    options = [*options, "--required-batch-size-multiple", "1"]
    commands = {name: [*run.evaluate_command("test", path), *options] for name, path in files.items()}
    commands["stock"] = stock(commands["stock"])
    samples = interleaved({name: partial(_evaluate, command) for name, command in commands.items()}, rounds)
    same, other = compared(f"{commands['ln'][0]}, {run.planned.recipe} {model}", "tokens/s", samples, PAIRS)
    yield same._replace(note=_agreement(samples["ln"].output, samples["stock"].output))
    yield other


def _evaluate(command: list[str]) -> Sample:
    """fairseq's own rate, which leaves out start-up and printing."""
    whole = run_command(command)
    return whole._replace(values=[float(re.findall(r"([\d.]+) tokens/s\)", whole.output)[-1])])


def _agreement(ours: str, theirs: str) -> str:
    if perplexities := re.findall(r"Perplexity: (\S+)", f"{ours}\n{theirs}"):
        return "perplexity {} and {}".format(*perplexities)
    our_lines, their_lines = (set(re.findall(r"^(H-\d+)\t\S+\t(.*)$", text, re.MULTILINE)) for text in (ours, theirs))
    return f"{len(our_lines & their_lines):,} of {len(their_lines):,} translations identical"
