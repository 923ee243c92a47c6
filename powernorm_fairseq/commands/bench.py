"""`powernorm bench`"""

from argparse import Namespace

from ..benchmarks.suite import run_benchmarks


def main(arguments: Namespace) -> None:
    raw = {corpus: getattr(arguments, corpus) for corpus in ("iwslt14", "ptb", "wmt14")}
    run_benchmarks(arguments.parts, raw, arguments.runs, arguments.out, arguments.before)
