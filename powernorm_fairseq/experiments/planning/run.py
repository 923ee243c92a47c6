"""One run: a norm, a seed and settings; where its files are kept; and the commands that carry it out."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...checkpoints.saved import AVERAGE, REESTIMATED
from ...data_prep.kinds import Kind
from ...data_prep.prepared import Prepared
from ...results import runs_csv
from ...results.result import Result
from . import recipe
from .recipe import Settings

TRAINING_GROUPS = [group for group in (*recipe.NAME_FLAGS, *recipe.PLAIN_GROUPS) if group != "generation"]
TRIALS = "trials"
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
    reestimate: int  # on how many batches its running statistics are measured anew, if any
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
        return (self.out / TRIALS if self.planned.is_trial else self.out) / self.planned.run

    @property
    def record(self) -> Path:
        return self.folder.with_name(runs_csv.NAME)

    @property
    def splits(self) -> tuple[str, ...]:
        return ("valid",) if self.planned.is_trial else ("valid", "test")

    @property
    def model_folder(self) -> Path:
        return self.out / "models" / self.planned.model_name

    @property
    def score_folder(self) -> Path:
        return self.model_folder / "scores" / self.score

    @property
    def model_file(self) -> Path:
        return self.model_folder / AVERAGE

    @property
    def scored_file(self) -> Path:
        return self.score_folder / REESTIMATED if self.reestimate else self.model_file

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
        return [*self._average(self.model_folder, self.model_file), "--best", "--last", str(self.averaged)]

    def reestimate_command(self) -> list[str]:
        return [*self._average(self.model_file, self.scored_file), "--reestimate", str(self.reestimate)]

    def evaluate_command(self, split: str, model_file: Path | None = None) -> list[str]:
        common = [*self._common(), "--path", short_path(model_file or self.scored_file), "--gen-subset", split]
        common += ["--distributed-world-size", "1", "--num-workers", "0", *["--cpu"] * (not self.gpu)]
        if self.scoring_options:
            common += ["--model-overrides", str(self.scoring_options)]
        task = recipe.flags({k: v for k, v in self.settings.items() if "eval_bleu" not in k}, ["task"])
        command, *own = self.kind.score_with
        search = recipe.flags(self.settings, ["generation"]) if self.kind.searches else []
        return [command, *common, *task, *own, *search, "--max-tokens", str(self["dataset.max_tokens_valid"])]

    def _average(self, source: Path, output: Path) -> list[str]:
        return ["powernorm", "average", short_path(source), "--output", short_path(output), "--data", *self._common()]

    def _common(self) -> list[str]:
        return [short_path(self.data.folder), "--user-dir", short_path(self["common.user_dir"])]

    def _kept(self) -> Settings:
        """Enough checkpoints for those that lead up to the best. Only patience bounds how far back that one lies."""
        if self.averaged == 1:
            return {}  # fairseq keeps the best anyway
        patience = self["checkpoint.patience"]
        bounded = patience > 0 and self["dataset.validate_interval"] == self["checkpoint.save_interval"]
        return {key: self.averaged + patience if bounded else -1 for key in KEPT if self[key] > 0}
