"""Which code made a result."""

import functools
import subprocess
from pathlib import Path

from . import __version__


@functools.cache
def commit(root: Path = Path(__file__).parents[1]) -> str:
    """Of a checkout, by default the one that this runs from; the version, if it is installed without one."""
    if not (root / ".git").exists():
        return f"v{__version__}"
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=10", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or f"v{__version__}"
