"""The papers' own figures, for a column beside ours."""

from typing import NamedTuple

from ..results.result import Result


class Figure(NamedTuple):
    text: str
    paper: str
    placement: str | None  # None: not known


SHEN, WANG = "Shen", "Wang"
SOURCES = {
    SHEN: "Shen: Shen et al. (2020), from their abstract and released checkpoint. A signed figure is PN's difference "
    "from the norm named; that from BN is from secondary summaries.",
    WANG: "Wang: Wang et al. (2022), from secondary summaries.",
}
DIFFERS = "† Their scale, data or model differs from these runs', so compare directions at most."


def _wang(**scores: float) -> dict[str, list[Figure]]:
    return {norm: [Figure(str(score), WANG, "post")] for norm, score in scores.items()}


FIGURES = {
    "iwslt14": {
        "pn": [Figure("35.87; LN +0.4; BN +1.5", SHEN, "pre")],
        "bn": [Figure("34.8", WANG, "pre"), Figure("34.0", WANG, "post")],
        **_wang(rbn=35.5),
    },
    "wmt14": {"pn": [Figure("30.1; LN +0.6; BN +2.0", SHEN, "pre")]},
    "wmt16": _wang(ln=27.3, bn=25.0, rbn=26.5),
    "ptb": {"pn": [Figure("LN −5.6", SHEN, None)], **_wang(ln=53.2, bn=45.9, rbn=44.6)},
    "wikitext103": {"pn": [Figure("LN −3.0", SHEN, None)], **_wang(bn=17.2, rbn=17.1)},
    "conll2003": _wang(bn=90.9, rbn=91.4),
    "imdb": _wang(bn=84.0, rbn=84.5),
}
WITH_BATCH_STATISTICS = {"iwslt14": {"bn": [Figure("27.2", WANG, "pre"), Figure("34.8", WANG, "post")]}}
REPRODUCED = ("iwslt14", "wmt14")  # the recipes whose `paper` scale has Shen et al.'s own model and data


def published(run: Result) -> tuple[str, list[str]]:
    """The cell for this run's line, and the notes that it needs. Synthetic data and users' own have none."""
    table = WITH_BATCH_STATISTICS if run.settings.get("model.norm_eval_batch_stats") else FIGURES
    figures = table.get(run.recipe, {}).get(run.norm, [])
    if not figures or not run.corpus.startswith(run.recipe) or "other data" in run.corpus:
        return "", []
    figure = next((figure for figure in figures if figure.placement == run.placement), figures[0])
    changed = set(run.settings) - {"model.placement", "model.autocast"}
    alike = run.recipe in REPRODUCED and figure.paper == SHEN and figure.placement == run.placement and not changed
    alike = alike and (run.scale, run.corpus) == ("paper", run.recipe)
    source = f"{figure.paper}, {figure.placement}-norm" if figure.placement else figure.paper
    return f"{figure.text} ({source}){'' if alike else ' †'}", [SOURCES[figure.paper], *[DIFFERS] * (not alike)]
