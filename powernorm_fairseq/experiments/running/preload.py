"""Imported by the server that commands are forked from, so that none of them spends seconds on these."""

import importlib
import logging

logging.root.addHandler(logging.NullHandler())  # or fairseq would log to the terminal while it is imported
for name in ("fairseq_cli.train", "torch._dynamo", f"{__name__.partition('.')[0]}.plugin"):
    importlib.import_module(name)
