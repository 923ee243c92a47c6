"""`powernorm user-dir`"""

from argparse import Namespace
from pathlib import Path


def main(arguments: Namespace) -> None:
    print(Path(__file__).parents[1])
