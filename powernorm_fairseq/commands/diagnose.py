"""`powernorm diagnose`: a checkpoint's statistics at several batch sizes, as a table and a file."""

import logging
from argparse import Namespace
from pathlib import Path

from fairseq import utils
from tabulate import tabulate
from tqdm import tqdm

from ..checkpoints.replay import Replay
from ..diagnostics.stability import stability
from ..errors import UserError
from ..files import csv_text, write_text
from ..plugin.user_dir import import_user_dir

SHOWN = ("tid_mean", "tid_std", "tid_power")


def main(arguments: Namespace) -> None:
    if arguments.batches < 2 or min(arguments.batch_tokens) < 2:
        raise UserError("--batches and --batch-tokens must be at least 2.")
    if arguments.output and arguments.output.exists():
        raise UserError(f"{arguments.output} exists already: delete it, or name another output.")
    import_user_dir(arguments.user_dir)
    replay = Replay(arguments.checkpoint, arguments.data, arguments.split)
    _diagnose(replay, arguments.batch_tokens, arguments.batches, arguments.output)


def _diagnose(replay: Replay, sizes: list[int], batches: int, output: Path | None) -> None:
    logging.getLogger("fairseq.tasks.fairseq_task").setLevel(logging.ERROR)  # it lists sentences longer than a batch
    criterion = replay.task.build_criterion(replay.cfg.criterion)
    found = {}
    for size in sizes:
        utils.set_torch_seed(1)
        samples = list(replay.batches(batches, size))
        if len(samples) < 2:
            raise UserError(
                f"The {replay.split} split gives {len(samples)} batches of {size:,} tokens, and a fluctuation needs "
                "two: choose --batch-tokens between a sample's length and half of the split's."
            )
        shown = tqdm(samples, f"batches of {size:,} tokens", leave=False, disable=None)
        found[size] = stability(replay.model, criterion, shown)

    lines = [
        [layer, size, *(found[size][layer][name] for name in SHOWN)] for layer in found[sizes[0]] for size in found
    ]
    print(tabulate(lines, ["layer", "batch tokens", *SHOWN], "github", floatfmt=".4f"))
    print("\nHow far a batch's μ, σ and ψ lie from their means over batches, relative to σ or ψ. Smaller is steadier.")
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        measures = [
            {"batch_tokens": size, "layer": layer, "measure": name, "value": f"{value:.5g}"}
            for size, layers in found.items()
            for layer, values in layers.items()
            for name, value in values.items()
        ]
        write_text(output, csv_text(measures))
        print(f"Every measure is in {output}.")
