"""The `powernorm` command."""

import argparse
import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from fairseq import utils

from . import __version__
from .benchmarks.suite import run_benchmarks
from .checkpoints import saved as checkpoints
from .checkpoints.average import average
from .checkpoints.diagnose import diagnose
from .checkpoints.replay import Replay
from .commands.run import compare, report
from .data_prep import CORPORA
from .errors import UserError
from .experiments.planning import plan
from .experiments.planning.request import parse_request
from .experiments.planning.run import short_path
from .results.records import FAILED

DATA_KEYS = """keys:
  scale=paper|cpu|smoke|quickstart    default: paper with a GPU, cpu without
  raw=DIR|synthetic    your copy of the corpus, a data-bin, or built-in data; default: download
  source=de target=en  the file endings of your own translation corpus
  out=DIR              default: runs/CORPUS
  data.subwords=N  data.train_lines=N  downloads=DIR
"""
RUN_KEYS = f"""{DATA_KEYS}\
  norms=[ln,bn,pn]     also ln_simple, rms, rbn, pn_v, bn_scaled
  seeds=[1]
  dry_run=true         print the fairseq commands, and run none
  report=false         write no OUT/report.html
  launcher=slurm|local    submit each run as a job; launcher.KEY=VALUE goes to submitit
  any fairseq key, such as optimization.max_update=100; several values (model.placement=pre,post) make a sweep
"""


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return arguments.action(arguments) or 0
    except (UserError, OSError) as error:
        print(f"powernorm: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\npowernorm: interrupted. The same command goes on from where this one stopped.", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("powernorm", description="Compare normalization layers in fairseq transformers.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, action: object, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        formatter = argparse.RawDescriptionHelpFormatter
        command = commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=formatter)
        command.set_defaults(action=action)
        return command

    for command in (
        add("run", _run, "prepare a corpus, train each norm and seed, score them and write the report", RUN_KEYS),
        add("prepare", _prepare, "only prepare a corpus, and print its data-bin folder", DATA_KEYS),
    ):
        command.add_argument("corpus", help=", ".join(CORPORA))
        command.add_argument("keys", nargs="*", metavar="key=value")

    command = add("quickstart", _quickstart, "compare LN, BN and PN on built-in data, in a few minutes")
    command.add_argument("keys", nargs="*", metavar="key=value", help="as for `run`")

    command = add("report", _report, "write report.html, and its tables and figures as files, for any runs")
    command.add_argument("runs", nargs="+", type=Path, help="`out` folders, single runs' folders or runs.csv files")
    command.add_argument("--out", "-o", type=Path, help="the folder to write to (default: the first one named)")

    command = add("average", _average, "average checkpoints, with their running statistics")
    command.add_argument("checkpoints", nargs="+", type=Path, help="files, or the folder that holds them")
    command.add_argument("--output", "-o", type=Path, required=True)
    command.add_argument("--last", type=int, default=5, help="of a folder, take this many (default: 5)")
    command.add_argument("--reestimate", type=int, default=0, metavar="BATCHES", help="measure the statistics anew")
    diagnosis = add("diagnose", _diagnose, "measure how stable each statistic is in a checkpoint, ours or fairseq's")
    diagnosis.add_argument("checkpoint", type=Path)
    diagnosis.add_argument("--batch-tokens", type=int, nargs="+", default=[512, 1024, 2048, 4096], metavar="N")
    diagnosis.add_argument("--batches", type=int, default=20, help="at each size (default: 20)")
    diagnosis.add_argument("--split", help="default: the one that it was trained on")
    diagnosis.add_argument("--output", "-o", type=Path, help="a CSV file for every measure")
    for each in (command, diagnosis):
        each.add_argument("--data", type=Path, help="the data-bin to measure on (default: training's)")
        each.add_argument("--user-dir", help="the folder that registers your own norm")

    command = add("bench", _bench, "time this plugin beside stock fairseq and PyTorch, on the GPU if there is one")
    command.add_argument("parts", nargs="*", help="norms, train[-lm], diagnostics[-lm], generate, eval-lm, prepare")
    for corpus in ("iwslt14", "ptb"):
        command.add_argument(f"--{corpus}", metavar="DIR", help="as raw= (default: download)")
    command.add_argument("--wmt14", metavar="DIR", help="as raw=; without it, `prepare` is left out")
    command.add_argument("--runs", type=Path, default=Path("runs"), help="where data and trained models are kept")
    command.add_argument("--out", type=Path, default=Path("results"), help="where the CSV file goes")
    return parser


def _run(arguments: Namespace) -> int:
    _, rows = compare(parse_request(arguments.corpus, arguments.keys))
    return any(row["status"] == FAILED for row in rows)


def _prepare(arguments: Namespace) -> None:
    request = parse_request(arguments.corpus, arguments.keys)
    plan.variants(request)  # to refuse a misspelt key
    print(short_path(plan.prepare_data(request).folder))


def _quickstart(arguments: Namespace) -> int:
    keys = ["raw=synthetic", "scale=quickstart", "out=runs/quickstart", *arguments.keys]
    translations, rows = compare(parse_request("translation", [*keys, "report=false"]))
    print()
    rows += compare(parse_request("lm", keys))[1]
    example = translations[-1]
    own = example.folder.parent / "my_model"
    print("\nTo train and decode with fairseq's own commands, paste these:\n")
    activate = Path(sys.prefix, "bin", "activate")
    if activate.exists() and os.environ.get("VIRTUAL_ENV") != sys.prefix:
        print(shlex.join(["source", short_path(activate)]), end="\n\n")
    print(shlex.join(example.train_command(own)), end="\n\n")
    print(shlex.join([*example.evaluate_command("test", own / checkpoints.LAST), "--post-process", "sentencepiece"]))
    return any(row["status"] == FAILED for row in rows)


def _report(arguments: Namespace) -> None:
    first = arguments.runs[0]
    report(arguments.runs, arguments.out or (first.parent if first.is_file() else first))


def _average(arguments: Namespace) -> None:
    if arguments.last < 1 or arguments.reestimate < 0:
        raise UserError("--last must be at least 1, and --reestimate at least 0.")
    utils.import_user_module(arguments)
    paths = []
    for path in arguments.checkpoints:
        paths += [saved.path for saved in checkpoints.intact(path)[-arguments.last :]] if path.is_dir() else [path]
    if not paths:
        raise UserError(f"{arguments.checkpoints[0]} holds no checkpoints.")
    average(paths, arguments.output, arguments.reestimate, arguments.data)
    print(f"Averaged {', '.join(path.name for path in paths)} into {arguments.output}.")
    if len(paths) < arguments.last and any(path.is_dir() for path in arguments.checkpoints):
        print(f"That is all that was found: {len(paths)} of the {arguments.last} that --last asks for.")


def _diagnose(arguments: Namespace) -> None:
    if arguments.batches < 2 or min(arguments.batch_tokens) < 2:
        raise UserError("--batches and --batch-tokens must be at least 2.")
    if arguments.output and arguments.output.exists():
        raise UserError(f"{arguments.output} exists already: delete it, or name another output.")
    utils.import_user_module(arguments)
    replay = Replay(arguments.checkpoint, arguments.data, arguments.split)
    diagnose(replay, arguments.batch_tokens, arguments.batches, arguments.output)


def _bench(arguments: Namespace) -> None:
    raw = {corpus: getattr(arguments, corpus) for corpus in ("iwslt14", "ptb", "wmt14")}
    run_benchmarks(arguments.parts, raw, arguments.runs, arguments.out)
