"""One run: a norm, a seed and settings; where it is kept; and the fairseq commands that carry it out."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...data_prep import CORPORA
from ...data_prep.kinds import KINDS
from ...data_prep.prepared import Prepared
from . import recipe
from .identity import EVAL_BATCH_STATS
from .recipe import Settings

TRAINING_GROUPS = [group for group in (*recipe.NAME_FLAGS, *recipe.PLAIN_GROUPS) if group != "generation"]


def short_path(path: Path | str) -> str:
    """Relative if it lies below the working folder, to keep printed commands readable."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith(("..", "-")) else relative


@dataclass(frozen=True)
class Run:
    folder: Path  # its name ends in a hash of the data and the settings
    data: Prepared
    settings: Settings
    gpu: bool
    norm_warmup: int  # PowerNorm's, in updates; 0 for other norms
    ignored_in_training: frozenset[str]  # keys of the settings
    row: dict[str, Any]  # the columns of runs.csv that are known beforehand
    title: str

    def __getitem__(self, key: str) -> Any:
        return self.settings[key] if key in self.settings else recipe.defaults(self.settings)[key]

    @property
    def processes(self) -> int:
        return self[recipe.WORLD_SIZE]

    @property
    def averaged(self) -> int:
        """How many of the last checkpoints are averaged: all that the recipe keeps."""
        return max(self["checkpoint.keep_last_epochs"], self["checkpoint.keep_interval_updates"], 1)

    @property
    def model_file(self) -> Path:
        return self.folder / "checkpoint_average.pt"

    def train_command(self, save_dir: Path | None = None) -> list[str]:
        flags = recipe.flags({**self.settings, "common.user_dir": None, EVAL_BATCH_STATS: None}, TRAINING_GROUPS)
        return ["fairseq-train", *self._common(), *flags, "--save-dir", short_path(save_dir or self.folder)]

    def evaluate_command(self, split: str, model_file: Path | None = None) -> list[str]:
        common = [*self._common(), "--path", short_path(model_file or self.model_file), "--gen-subset", split]
        common += ["--distributed-world-size", "1", "--num-workers", "0", *["--cpu"] * (not self.gpu)]
        if self[EVAL_BATCH_STATS]:
            common += ["--model-overrides", str({EVAL_BATCH_STATS.removeprefix("model."): True})]
        task = recipe.flags({k: v for k, v in self.settings.items() if "eval_bleu" not in k}, ["task"])
        command, *own = KINDS[CORPORA[self.row["recipe"]].kind].score_with
        search = recipe.flags(self.settings, ["generation"]) if command == "fairseq-generate" else []
        return [command, *common, *task, *own, *search, "--max-tokens", str(self["dataset.max_tokens_valid"])]

    def _common(self) -> list[str]:
        return [short_path(self.data.folder), "--user-dir", short_path(self["common.user_dir"])]
