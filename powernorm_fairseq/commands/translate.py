"""`powernorm translate`"""

import os
import sys
from argparse import Namespace

from tqdm import tqdm

from ..data_prep.text import decoded_lines, read_spaced_lines
from ..errors import UserError
from ..trained.loading import load
from ..trained.models import WINDOW, Translator


def main(arguments: Namespace) -> None:
    model = load(arguments.run, arguments.data, arguments.user_dir)
    if not isinstance(model, Translator):
        raise UserError(f"{arguments.run} does not translate. In Python, use powernorm_fairseq.load(RUN).{model.does}.")
    typed = arguments.input is None and sys.stdin.isatty()
    lines = read_spaced_lines(arguments.input) if arguments.input else decoded_lines(sys.stdin.buffer, "stdin")
    with tqdm(unit=" lines", disable=typed or None, leave=False) as shown:
        try:
            for translations in model.stream(lines, 1 if typed else WINDOW, shown.update):
                with shown.external_write_mode():
                    sys.stdout.buffer.write("".join(f"{line}\n" for line in translations).encode())
                    sys.stdout.flush()
        except BrokenPipeError:  # the reader, such as `head`, has enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
