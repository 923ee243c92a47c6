"""Find the runs that a report is about."""

from dataclasses import replace
from pathlib import Path

from ..errors import UserError
from ..results import design, evidence, runs_csv
from ..results.design import Design
from ..results.result import RESULT, Result, grouped


def designs(paths: list[Path]) -> Design:
    """Of the `out` folders that these paths are, or lie in."""
    return design.read(path.parent if path.is_file() or (path / RESULT).exists() else path for path in paths)


def collect(paths: list[Path], how: Design | None = None) -> list[Result]:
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
    for corpus in grouped(merged, lambda result: (result.corpus, result.scale)):
        baseline = (how or Design()).baseline_among(result.norm for result in corpus)
        for seed in grouped(corpus, lambda result: (result.comparison, result.seed)):
            p_values |= _bootstrap(seed, baseline)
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


def _bootstrap(results: list[Result], baseline: str) -> dict[Path | None, float]:
    """results: the norms of one comparison and seed. Returns each one's p-value by its folder."""
    scored = [(r, r.history.folder) for r in results if r.history.folder and r.signature]
    scored = [(result, folder) for result, folder in scored if evidence.has_sentences(folder)]
    baselines = [(result, folder) for result, folder in scored if result.norm == baseline]
    others = [folder for result, folder in scored if result.norm != baseline]
    if len(baselines) != 1 or not others:
        return {}
    ((theirs, folder),) = baselines
    return dict(zip(others, evidence.bootstrap_p_values(folder, others, theirs.signature), strict=True))
