"""Find the runs that a report is about."""

from dataclasses import replace
from pathlib import Path

from ..errors import UserError
from ..experiments.planning.request import BASELINE
from ..results import evidence, runs_csv
from ..results.result import RESULT, Result, grouped


def collect(paths: list[Path]) -> list[Result]:
    """A run that is found twice counts once, unless it was finished on two kinds of hardware."""
    found: list[Result] = []
    for path in paths:
        if not (results := _results_at(path)):
            raise UserError(f"{path} holds no runs: name the `out` of `powernorm run`, a run's folder or a runs.csv.")
        found += results
    merged = []
    for copies in grouped(found, lambda result: result.run):
        finished = grouped((copy for copy in copies if copy.is_final), lambda result: result.hardware)
        merged += [next((copy for copy in same if copy.history.folder), same[0]) for same in finished or [copies]]
    merged = [result.summed_up() for result in merged]
    p_values: dict[Path | None, float] = {}
    for seed in grouped(merged, lambda result: (result.comparison, result.seed)):
        p_values |= _bootstrap(seed)
    return [replace(result, bootstrap_p=p_values.get(result.history.folder)) for result in merged]


def _results_at(path: Path) -> list[Result]:
    """A folder's own result.json is newer than its row of runs.csv, and an unfinished run has nothing else."""
    record = path if path.is_file() else path / runs_csv.NAME
    folders = [path] if (path / RESULT).exists() else sorted(file.parent for file in path.glob(f"*/{RESULT}"))
    stored = {result.run: result for result in map(Result.load, folders) if result}
    listed = []
    for row in runs_csv.read(record):
        folder = record.parent / row.run
        own = stored.get(row.run) or Result.load(folder)
        if own and row.hardware not in ("", own.hardware) and row.is_final:
            listed.append(row)  # the folder is another machine's
        else:
            listed.append(stored.get(row.run) or (row.with_history(folder) if folder.is_dir() else row))
    return [*listed, *stored.values()]


def _bootstrap(results: list[Result]) -> dict[Path | None, float]:
    """results: the norms of one comparison and seed. Returns each one's p-value by its folder."""
    scored = [(r, r.history.folder) for r in results if r.history.folder and r.signature]
    scored = [(result, folder) for result, folder in scored if evidence.has_sentences(folder)]
    baselines = [(result, folder) for result, folder in scored if result.norm == BASELINE]
    others = [folder for result, folder in scored if result.norm != BASELINE]
    if len(baselines) != 1 or not others:
        return {}
    ((baseline, folder),) = baselines
    return dict(zip(others, evidence.bootstrap_p_values(folder, others, baseline.signature), strict=True))
