"""Differences between any two norms, as a table and as a figure."""

from collections.abc import Iterator

from ..results.lines import Line, judge
from ..results.metrics import METRICS
from ..results.result import grouped
from .figures import Plot
from .style import Style, stacked_panels
from .tables import detectable_cell, difference_cell


def contrasts(lines: list[Line], pairs: list[tuple[str, str]]) -> list[Line]:
    """The first norm of each pair against the second, in every comparison that has both. They are judged together.

    Of comparisons with the same setting, the first stands, so that Holm's correction counts a repeat once.
    """
    comparisons = grouped(lines, lambda line: (_data_and_scale(line), line.comparison))
    by_norm = [{line.norm: line for line in group} for group in comparisons]
    found = [
        each[ours].against(each[theirs]) for each in by_norm for ours, theirs in pairs if {ours, theirs} <= {*each}
    ]
    first = [same[0] for same in grouped(found, lambda line: (_data_and_scale(line), _label(line)))]
    judge(first)
    return first


def contrast_cells(line: Line) -> dict[str, str]:
    first = line.seeds[0]
    return {
        "test set": f"{first.recipe}, {METRICS[first.metric].title}",
        "norms": _label(line),
        "seeds": str(line.difference.pairs if line.difference else 0),
        "difference (95% interval)": difference_cell(line),
        "detectable": detectable_cell(line),
        "verdict": line.verdict,
    }


def differences_plot(lines: list[Line], styles: dict[str, Style]) -> Iterator[Plot]:
    """A panel for each corpus, if any difference has an interval."""
    shown = [(line, line.difference) for line in lines if line.difference and line.difference.margin]
    if not (corpora := grouped(shown, lambda pair: _data_and_scale(pair[0]))):
        return
    figure, axes = stacked_panels([len(corpus) for corpus in corpora])
    for panel, corpus in zip(axes, corpora, strict=True):
        first = corpus[0][0]
        metric = METRICS[first.seeds[0].metric]
        for place, (line, difference) in enumerate(corpus):
            fill = "full" if line.supported else "none"
            panel.errorbar(difference.mean, place, xerr=difference.margin, **styles[line.norm], fillstyle=fill, ms=7)
            if line.margin:
                panel.barh(place, 2 * line.margin, 1, -line.margin, color="#f0f0f0", zorder=0)
        panel.axvline(0, color="#555555", lw=0.8)
        panel.set_yticks(range(len(corpus)), [_label(line) for line, _ in corpus])
        side = "left" if metric.lower_is_better else "right"
        title = "{}, {} scale: test {} ({} is better)".format(*_data_and_scale(first), metric.title, side)
        panel.set(ylim=(len(corpus) - 0.5, -0.5), title=title)
        panel.use_sticky_edges = False
        panel.grid(False, axis="y")
    reading = (
        "Each difference with its 95% interval. A filled marker is significant after Holm's correction. A grey band is "
        "the margin within which two norms count as equal."
    )
    yield Plot("differences", "Differences from the baseline", reading, figure)


def _data_and_scale(line: Line) -> tuple[str, str]:
    return line.seeds[0].corpus, line.seeds[0].scale


def _label(line: Line) -> str:
    setting = [
        value if key == "recipe" else f"{key}={value}" for key, value in line.setting.items() if value != "default"
    ]
    return ", ".join([f"{line.norm} − {line.baseline[0].norm}", *setting, *filter(None, [line.version])])
