"""Import a user's own folder, which may register a norm or a placement."""

from argparse import Namespace
from pathlib import Path

from fairseq import utils

from ..errors import UserError


def import_user_dir(folder: str | None, asked_as: str = "--user-dir ") -> None:
    if folder is not None and not Path(folder, "__init__.py").exists():
        raise UserError(f"{asked_as}{folder} must be a folder with an __init__.py.")
    utils.import_user_module(Namespace(user_dir=folder))
