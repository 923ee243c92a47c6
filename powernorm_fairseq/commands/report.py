"""`powernorm report`"""

from argparse import Namespace
from pathlib import Path

from ..experiments.planning.run import short_path


def main(arguments: Namespace) -> None:
    first = arguments.runs[0]
    write(arguments.runs, arguments.out or (first.parent if first.is_file() else first))


def write(paths: list[Path], out: Path) -> None:
    from ..report.page import write_report  # matplotlib is slow to import

    print(f"The report is {short_path(write_report(paths, out))}.")
