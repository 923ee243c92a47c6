"""`powernorm average`"""

from argparse import Namespace
from pathlib import Path

from ..checkpoints import saved
from ..checkpoints.average import average
from ..errors import UserError
from ..plugin.user_dir import import_user_dir


def main(arguments: Namespace) -> None:
    if arguments.last < 1 or arguments.reestimate < 0:
        raise UserError("--last must be at least 1, and --reestimate at least 0.")
    if arguments.best and [path.is_dir() for path in arguments.checkpoints] != [True]:
        raise UserError("--best chooses among the checkpoints of one folder: name that folder alone.")
    import_user_dir(arguments.user_dir)
    paths = [path for named in arguments.checkpoints for path in _chosen(named, arguments)]
    used = average(paths, arguments.output, arguments.reestimate, arguments.data, arguments.best)
    if len(used) < len(paths):
        print(f"{used[0].name} alone validates better than its average with those before it.")
    print(f"Averaged {', '.join(path.name for path in used)} into {arguments.output}.")


def _chosen(named: Path, arguments: Namespace) -> list[Path]:
    if not named.is_dir():
        return [named]
    found = saved.up_to_best(saved.intact(named)) if arguments.best else saved.intact(named, with_best=False)
    if not found:
        raise UserError(f"{named} holds no checkpoints.")
    if len(found) < arguments.last:
        print(f"{named} has only {len(found)} of the {arguments.last} that --last asks for.")
    return [checkpoint.path for checkpoint in found[-arguments.last :]]
