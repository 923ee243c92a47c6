"""`powernorm prepare` on a WMT sample and on ten copies of it, beside `fairseq-preprocess` alone."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from ..data_prep import CORPORA
from ..data_prep.clean import aligned
from ..data_prep.corpus import SPLITS
from ..data_prep.folder import Folder
from .measure import Comparison, Sample, compared, interleaved, run_command

MAX_PAIRS = 20_000
PEER = "fairseq-preprocess (binarizing only)"
NAMES = {"wmt14": "Moses, subwords and binarizing", "translation": "subwords and binarizing"}
WMT_STEMS = {"train": "europarl-v7.de-en", "valid": "newstest2013", "test": "newstest2014"}


def benchmark(raw: str) -> Iterator[Comparison]:
    wmt = CORPORA["wmt14"]
    layout = wmt.locate(Folder(Path(raw)), wmt.languages)
    rows = {
        split: [row for row, _ in zip(aligned(getattr(layout, split)), range(MAX_PAIRS), strict=False)]
        for split in SPLITS
    }
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            for split, stem in WMT_STEMS.items():
                for side, language in enumerate(wmt.languages):
                    text = "".join(f"{row[side]}\n" for row in rows[split]) * (copies if split == "train" else 1)
                    Path(scratch, f"{split}.{language}").write_text(text, encoding="utf-8")
                    Path(scratch, f"{stem}.{language}").symlink_to(f"{split}.{language}")
            pairs = copies * len(rows["train"])
            ours = ["scale=paper", f"raw={scratch}", "data.subwords=8000"]
            commands = {
                NAMES["wmt14"]: ["powernorm", "prepare", "wmt14", *ours, "out={}"],
                NAMES["translation"]: [
                    "powernorm",
                    "prepare",
                    "translation",
                    "source=en",
                    "target=de",
                    *ours,
                    "out={}",
                ],
                PEER: ["fairseq-preprocess", "-s", "en", "-t", "de", "--joined-dictionary", "--destdir={}"]
                + [f"--{split}pref={scratch}/{split}" for split in SPLITS]
                + [f"--workers={torch.get_num_threads()}"],
            }
            samples = interleaved({name: partial(_prepare, command, pairs) for name, command in commands.items()}, 1)
            yield from compared(f"prepare {pairs:,} pairs", "pairs/s", samples, [(n, PEER) for n in NAMES.values()])


def _prepare(command: list[str], pairs: int) -> Sample:
    with tempfile.TemporaryDirectory() as out:
        whole = run_command([word.replace("{}", out) for word in command])
    return whole._replace(values=[pairs / whole.values[0]])
