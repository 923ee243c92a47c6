"""Find a run's model and the data-bin that says how its text was prepared, wherever the `out` folder now is."""

import os
from pathlib import Path
from typing import Any

from ..checkpoints import saved
from ..checkpoints.replay import load_model
from ..checkpoints.saved import AVERAGE, REESTIMATED
from ..data_prep import CORPORA
from ..data_prep.new_text import Codec
from ..data_prep.prepared import Prepared, is_data_bin, open_data_bin
from ..errors import UserError
from ..files import read_record
from ..norms.registry import all_options
from ..plugin.user_dir import import_user_dir
from ..results.result import RESULT, SCORED, Result
from .models import Classifier, LanguageModel, Tagger, TrainedModel, Translator

KINDS = {"translation": Translator, "lm": LanguageModel, "classification": Classifier, "tagging": Tagger}
PathLike = str | os.PathLike[str]


def load(run: PathLike, data: PathLike | None = None, user_dir: PathLike | None = None) -> TrainedModel:
    folder = Path(run).expanduser()
    result, settings = _finished(folder)
    checkpoint = folder / (REESTIMATED if os.path.lexists(folder / REESTIMATED) else AVERAGE)
    task = saved.read(checkpoint)["cfg"]["task"]
    prepared = _data_bin(folder, result, task, Path(data) if data else None)
    import_user_dir(str(user_dir) if user_dir else None)
    scoring = (f"norm_{name}" for name, option in all_options().items() if option.scoring_only)
    overrides = {key: settings[f"model.{key}"] for key in scoring if f"model.{key}" in settings}
    corpus = CORPORA[result.recipe]
    return KINDS[corpus.kind](load_model(checkpoint, prepared.folder, overrides), Codec(corpus, prepared), settings)


def _finished(folder: Path) -> tuple[Result, dict[str, Any]]:
    record, result = read_record(folder / RESULT, "settings"), Result.stored(folder)
    if not record or not result:
        inside = sorted(path.parent for path in folder.glob(f"*/{RESULT}"))
        example = inside[0] if inside else "runs/iwslt14/pn-seed1-HASH"
        raise UserError(f"{folder} is not the folder of one run, such as {example}.")
    if result.status not in SCORED:
        raise UserError(f"{folder} has no model to use: its status is {result.status}.")
    return result, record["settings"]


def _data_bin(folder: Path, result: Result, task: Any, given: Path | None) -> Prepared:
    trained_on = Path(task["data"])
    places = (
        [given] if given else [*(out / "data" / trained_on.name for out in folder.resolve().parents[:2]), trained_on]
    )
    if (place := next(filter(is_data_bin, places), None)) is None:
        if given:
            raise UserError(f"{given} is no data-bin.")
        raise UserError(f"The data-bin {trained_on.name} is no longer beside {folder}: name its folder as the data.")
    languages = tuple(task[key] for key in ("source_lang", "target_lang") if key in task)
    data = open_data_bin(place, result.recipe, languages)
    if result.data_hash not in ("", data.text_fingerprint, data.fingerprint):
        raise UserError(f"{place} is not the data that {folder} was trained on.")
    return data
