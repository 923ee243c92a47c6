"""The `powernorm` command. Each subcommand is a module of `commands`, imported only when it is called."""

import argparse
import importlib
import logging
import sys
from pathlib import Path

from . import __version__
from .errors import UserError

CORPORA = "iwslt14, wmt14, wmt16, ptb, wikitext103, wikitext2, imdb, conll2003, translation, lm"
DATA_KEYS = """keys:
  scale=paper|cpu|smoke|quickstart    default: paper with a GPU, cpu without
  raw=DIR|synthetic    your copy of the corpus, a data-bin, or built-in data; default: download
  source=de target=en  the file endings of your own translation corpus
  data.train=NAME  data.valid=NAME  data.test=NAME    your corpus's files, if their names are unusual
  out=DIR              default: runs/CORPUS
  data.subwords=N  data.train_lines=N  downloads=DIR
"""
RUN_KEYS = f"""{DATA_KEYS}\
  norms=[ln,bn,pn]     or any other in docs/norms.md
  seeds=[1]
  tune=KEY[,KEY]       find each norm's best value on the validation set; max_factor=1024 limits the search
  baseline=ln          the norm that the others are measured against
  margin=X             add seeds until each 95% interval is within ±X; max_seeds=10 limits them
  model.reestimate=BATCHES    score with running statistics that are measured anew
  jobs=N               runs at a time; default: as many as fill this machine
  dry_run=true         print the fairseq commands, and run none
  report=false         write no OUT/report.html
  launcher=slurm|local    submit each run as a job; launcher.KEY=VALUE goes to submitit
  any fairseq key, such as optimization.max_update=100; several values (model.placement=pre,post) make a sweep
  KEY,KEY=2,4  or  KEY,KEY=6:3,12:6    a sweep in which the keys move together
"""
REPORT_KEYS = """keys, after the runs:
  baseline=ln    the norm that the others are measured against
  margin=X       call two norms equal if their interval is within ±X; default: as in `run`
"""


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    logging.basicConfig(format="%(message)s")  # or importing fairseq would have it log every step
    try:
        return importlib.import_module(f"{__package__}.commands.{arguments.module}").main(arguments) or 0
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

    def add(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        formatter = argparse.RawDescriptionHelpFormatter
        command = commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=formatter)
        command.set_defaults(module=name.replace("-", "_"))
        return command

    for command in (
        add("run", "prepare a corpus, train each norm and seed, score them and write the report", RUN_KEYS),
        add("prepare", "only prepare a corpus, and print its data-bin folder", DATA_KEYS),
    ):
        command.add_argument("corpus", help=CORPORA)
        command.add_argument("keys", nargs="*", metavar="key=value")

    command = add("quickstart", "compare LN, BN and PN on built-in data, in a few minutes")
    command.add_argument("keys", nargs="*", metavar="key=value", help="as for `run`")

    command = add("report", "write report.html, and its tables and figures as files, for any runs", REPORT_KEYS)
    command.add_argument("runs", nargs="+", help="`out` folders, single runs' folders or runs.csv files")
    command.add_argument("--out", "-o", type=Path, help="the folder to write to (default: the first one named)")

    translation = add("translate", "translate raw text with a finished run, a line for a line")
    translation.add_argument("run", type=Path, help="the run's folder")
    translation.add_argument("input", type=Path, nargs="?", help="a text file (default: standard input)")

    command = add("import", "convert a checkpoint of Shen et al.'s code")
    command.set_defaults(module="import_checkpoint")
    command.add_argument("checkpoint", type=Path)
    command.add_argument("--data", type=Path, required=True, help="the data-bin with its dictionaries")
    command.add_argument("--output", "-o", type=Path, required=True)

    command = add("average", "average checkpoints, with their running statistics")
    command.add_argument("checkpoints", nargs="+", type=Path, help="files, or the folder that holds them")
    command.add_argument("--output", "-o", type=Path, required=True)
    command.add_argument("--last", type=int, default=5, help="of a folder, take this many (default: 5)")
    command.add_argument(
        "--best", action="store_true", help="end at the best checkpoint; take it alone if that validates better"
    )
    command.add_argument("--reestimate", type=int, default=0, metavar="BATCHES", help="measure the statistics anew")
    diagnosis = add("diagnose", "measure how stable each statistic is in a checkpoint, ours or fairseq's")
    diagnosis.add_argument("checkpoint", type=Path)
    diagnosis.add_argument("--batch-tokens", type=int, nargs="+", default=[512, 1024, 2048, 4096], metavar="N")
    diagnosis.add_argument("--batches", type=int, default=20, help="at each size (default: 20)")
    diagnosis.add_argument("--split", help="default: the one that it was trained on")
    diagnosis.add_argument("--output", "-o", type=Path, help="a CSV file for every measure")
    for each in (command, diagnosis, translation):
        each.add_argument("--data", type=Path, help="the data-bin, if not the one that training used")
        each.add_argument("--user-dir", help="the folder that registers your own norm")

    command = add("bench", "time this plugin beside stock fairseq and PyTorch, on the GPU if there is one")
    command.add_argument("parts", nargs="*", help="see docs/speed.md (default: all)")
    for corpus in ("iwslt14", "ptb"):
        command.add_argument(f"--{corpus}", metavar="DIR", help="as raw= (default: download)")
    command.add_argument("--wmt14", metavar="DIR", help="as raw=; without it, `prepare` is left out")
    command.add_argument("--before", type=Path, metavar="DIR", help="an earlier checkout, for `run` and `run-lm`")
    command.add_argument("--runs", type=Path, default=Path("runs"), help="where data and trained models are kept")
    command.add_argument("--out", type=Path, default=Path("results"), help="where the CSV file goes")
    add("user-dir", "print the folder to give fairseq's commands as --user-dir")
    return parser
