"""`powernorm import`"""

from argparse import Namespace

from ..checkpoints.released import convert


def main(arguments: Namespace) -> None:
    flags = convert(arguments.checkpoint, arguments.data, arguments.output)
    print(f"Wrote {arguments.output}. To fine-tune it with --finetune-from-model, give fairseq-train these flags:")
    print(" ".join(flags))
