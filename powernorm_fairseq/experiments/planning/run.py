"""One run: a norm, a seed and settings; where its files are kept; and the commands that carry it out."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...data_prep.kinds import Kind
from ...data_prep.prepared import Prepared
from ...results.result import Result
from . import recipe
from .recipe import Settings

TRAINING_GROUPS = [group for group in (*recipe.NAME_FLAGS, *recipe.PLAIN_GROUPS) if group != "generation"]
KEPT = ("checkpoint.keep_last_epochs", "checkpoint.keep_interval_updates")


def short_path(path: Path | str) -> str:
    """Relative if it lies below the working folder, to keep printed commands readable."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith(("..", "-")) else relative


@dataclass(frozen=True)
class Run:
    out: Path
    data: Prepared
    kind: Kind
    settings: Settings
    scoring_options: dict[str, Any]  # the model's, which training is not given
    score: str  # the score's identity
    gpu: bool
    norm_warmup: int  # in updates; a model that is no older has not used its running statistics
    memory: int  # what one process of its training is expected to need at most, in bytes
    planned: Result  # with the columns that are known beforehand
    title: str

    def __getitem__(self, key: str) -> Any:
        return self.settings[key] if key in self.settings else recipe.defaults(self.settings)[key]

    @property
    def folder(self) -> Path:
        """It has the result, and links to the files of the next two, which other runs may share."""
        return self.out / self.planned.run

    @property
    def model_folder(self) -> Path:
        return self.out / "models" / self.planned.model_name

    @property
    def score_folder(self) -> Path:
        return self.model_folder / "scores" / self.score

    @property
    def model_file(self) -> Path:
        return self.model_folder / "checkpoint_average.pt"

    @property
    def processes(self) -> int:
        return self[recipe.WORLD_SIZE]

    @property
    def averaged(self) -> int:
        return max(*(self[key] for key in KEPT), 1)

    def train_command(self, save_dir: Path | None = None) -> list[str]:
        unused = dict.fromkeys(["common.user_dir", *(f"model.{name}" for name in self.scoring_options)])
        flags = recipe.flags(self.settings | self._kept() | unused, TRAINING_GROUPS)
        return ["fairseq-train", *self._common(), *flags, "--save-dir", short_path(save_dir or self.model_folder)]

    def average_command(self) -> list[str]:
        data, *user_dir = self._common()
        files = [short_path(self.model_folder), "--output", short_path(self.model_file), "--data", data]
        return ["powernorm", "average", *files, *user_dir, "--best", "--last", str(self.averaged)]

    def evaluate_command(self, split: str, model_file: Path | None = None) -> list[str]:
        common = [*self._common(), "--path", short_path(model_file or self.model_file), "--gen-subset", split]
        common += ["--distributed-world-size", "1", "--num-workers", "0", *["--cpu"] * (not self.gpu)]
        if self.scoring_options:
            common += ["--model-overrides", str(self.scoring_options)]
        task = recipe.flags({k: v for k, v in self.settings.items() if "eval_bleu" not in k}, ["task"])
        command, *own = self.kind.score_with
        search = recipe.flags(self.settings, ["generation"]) if self.kind.searches else []
        return [command, *common, *task, *own, *search, "--max-tokens", str(self["dataset.max_tokens_valid"])]

    def _common(self) -> list[str]:
        return [short_path(self.data.folder), "--user-dir", short_path(self["common.user_dir"])]

    def _kept(self) -> Settings:
        """Enough checkpoints for those that lead up to the best. Only patience bounds how far back that one lies."""
        if self.averaged == 1:
            return {}  # fairseq keeps the best anyway
        patience = self["checkpoint.patience"]
        bounded = patience > 0 and self["dataset.validate_interval"] == self["checkpoint.save_interval"]
        return {key: self.averaged + patience if bounded else -1 for key in KEPT if self[key] > 0}
