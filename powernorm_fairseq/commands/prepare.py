"""`powernorm prepare`"""

import sys
from argparse import Namespace
from typing import TextIO

from ..data_prep.prepared import Prepared
from ..experiments.planning import plan
from ..experiments.planning.request import parse_request
from ..experiments.planning.run import short_path

MAX_FILES_SHOWN = 10


def main(arguments: Namespace) -> None:
    request = parse_request(arguments.corpus, arguments.keys)
    plan.variants(request)  # to refuse a misspelt key
    data = plan.prepare_data(request)
    print_sources(data, sys.stderr)  # the output is the path alone, for a script to read
    print(short_path(data.folder))


def print_sources(data: Prepared, stream: TextIO) -> None:
    for split, paths in data.sources.items():
        more = [f"and {len(paths) - MAX_FILES_SHOWN:,} more"] if len(paths) > MAX_FILES_SHOWN else []
        files = ", ".join([*map(short_path, paths[:MAX_FILES_SHOWN]), *more])
        print(f"  {split}: {files or 'held out from the training set'}", file=stream)
