"""`powernorm report`"""

from argparse import Namespace
from pathlib import Path

from ..errors import UserError
from ..experiments.planning.request import parse_margin
from ..experiments.planning.run import short_path


def main(arguments: Namespace) -> None:
    given = [text for text in arguments.runs if text.startswith(("baseline=", "margin="))]
    keys = dict(text.split("=", 1) for text in given)
    if not (paths := [Path(text) for text in arguments.runs if text not in given]):
        raise UserError("Name the runs to report on, such as runs/ptb.")
    margin = parse_margin(keys["margin"]) if "margin" in keys else None
    write(paths, arguments.out or (paths[0].parent if paths[0].is_file() else paths[0]), keys.get("baseline"), margin)


def write(paths: list[Path], out: Path, baseline: str | None, margin: float | None) -> None:
    from ..report.page import write_report  # matplotlib is slow to import

    print(f"The report is {short_path(write_report(paths, out, baseline, margin))}.")
