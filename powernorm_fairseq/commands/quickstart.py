"""`powernorm quickstart`"""

import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from ..checkpoints.saved import LAST
from ..experiments.planning.request import parse_request
from ..experiments.planning.run import short_path
from .run import compare, exit_status


def main(arguments: Namespace) -> int:
    keys = ["raw=synthetic", "scale=quickstart", "out=runs/quickstart", *arguments.keys]
    translations, results = compare(parse_request("translation", [*keys, "report=false"]))
    print()
    results += compare(parse_request("lm", keys))[1]
    example = translations[-1]
    own = example.out / "my_model"
    print("\nTo train and decode with fairseq's own commands, paste these:\n")
    activate = Path(sys.prefix, "bin", "activate")
    if activate.exists() and os.environ.get("VIRTUAL_ENV") != sys.prefix:
        print(shlex.join(["source", short_path(activate)]), end="\n\n")
    print(shlex.join(example.train_command(own)), end="\n\n")
    print(shlex.join([*example.evaluate_command("test", own / LAST), "--post-process", "sentencepiece"]))
    return exit_status(results)
