"""Swap pretrained distilgpt2 to PowerNorm, calibrate it, and fine-tune it on WikiText-2 beside its own LayerNorm.

    python scripts/distilgpt2.py DIR        DIR has wiki.train.tokens, wiki.valid.tokens and wiki.test.tokens

It needs `pip install transformers accelerate`, and writes results/distilgpt2.csv.
"""

import argparse
import logging
import math
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from powernorm_fairseq import hardware
from powernorm_fairseq.data_prep.folder import Folder
from powernorm_fairseq.data_prep.text import read_spaced_lines
from powernorm_fairseq.files import csv_text, write_text
from powernorm_fairseq.norms import calibrate, swap_norms
from powernorm_fairseq.provenance import commit

MODEL = "distilbert/distilgpt2"
BLOCK, BATCH, CALIBRATION_BLOCKS = 128, 8, 64


def blocks(path: Path, tokenizer: Any) -> Tensor:
    """[N, BLOCK]"""
    tokens = torch.tensor(tokenizer("".join(read_spaced_lines(path)), verbose=False).input_ids)
    return tokens.unfold(0, BLOCK, BLOCK)


@torch.no_grad()
def perplexity(model: Any, text: Tensor, bf16: bool) -> float:
    model.eval()
    with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
        losses = [model(batch, labels=batch).loss * len(batch) for batch in text.to(model.device).split(BATCH)]
    return round(math.exp(sum(losses) / len(text)), 2)


def fine_tune(model: Any, text: Tensor, updates: int, bf16: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = transformers.TrainingArguments(
            folder,
            max_steps=updates,
            per_device_train_batch_size=BATCH,
            learning_rate=1e-4,
            warmup_steps=updates // 10,
            bf16=bf16,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
        )
        transformers.Trainer(model, options, train_dataset=[{"input_ids": row, "labels": row} for row in text]).train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--updates", type=int, default=100)
    parser.add_argument("--test-every", type=int, default=8, metavar="N", help="score every Nth block of the test set")
    parser.add_argument("--output", type=Path, default=Path("results/distilgpt2.csv"))
    arguments, gpu = parser.parse_args(), torch.cuda.is_available()
    logging.basicConfig(level=logging.WARNING, force=True)  # importing fairseq has turned on debugging output
    tokenizer, bf16 = transformers.AutoTokenizer.from_pretrained(MODEL), hardware.has_bf16(gpu)
    files = Folder(arguments.folder, {})
    train, test = (blocks(files.find(f"wiki.{split}.tokens"), tokenizer) for split in ("train", "test"))
    test, rows = test[:: arguments.test_every], []
    hardware.tune_process()

    def record(norm: str, stage: str) -> None:
        rows.append({"norm": norm, "stage": stage, "perplexity": perplexity(model, test, bf16)})
        print(rows[-1], flush=True)

    for norm in ("ln", "pn"):
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).to("cuda" if gpu else "cpu")
        if norm == "pn":
            swap_norms(model, "pn")
            record(norm, "swapped")
            calibrate(model, train[:: len(train) // CALIBRATION_BLOCKS].split(BATCH))
        record(norm, "calibrated" if norm == "pn" else "pretrained")
        fine_tune(model, train, arguments.updates, bf16)
        record(norm, "fine-tuned")
    method = {"updates": arguments.updates, "test_blocks": len(test), "precision": "bf16" if bf16 else "fp32"}
    method |= {"hardware": hardware.describe(gpu), "transformers": transformers.__version__, "commit": commit()}
    write_text(arguments.output, csv_text([row | method for row in rows]))


if __name__ == "__main__":
    main()
