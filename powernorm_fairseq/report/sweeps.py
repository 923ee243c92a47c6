"""Validation scores against a key's value: for each key that runs sweep over, and for each that was tuned."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from ..results.design import TOLERANCE, Tuning
from ..results.lines import Line
from ..results.metrics import METRICS
from ..results.result import grouped, numbers
from .figures import Plot
from .style import Style, logarithmic, panels


def sweep_plots(lines: list[Line], styles: dict[str, Style]) -> Iterator[Plot]:
    lines = [line for line in lines if not line.tuning]
    keys = [key for key in lines[0].setting if "." in key]
    # Keys that move together divide the lines alike, and share an axis.
    for axis in grouped(keys, lambda key: str(grouped(range(len(lines)), lambda n: lines[n].setting[key]))):
        key, steps = ",".join(axis), [":".join(dict.fromkeys(line.setting[key] for key in axis)) for line in lines]
        values = sorted(dict.fromkeys(steps), key=_numeric_order)
        series: dict[tuple[str, str], dict[int, list[float]]] = {}
        for line, step in zip(lines, steps, strict=True):
            fixed = [f"{other}={value}" for other, value in line.setting.items() if other not in axis]
            points = series.setdefault((", ".join([*fixed, *filter(None, [line.version])]), line.norm), {})
            points[values.index(step)] = numbers(line.seeds, "valid")
        held = list(dict.fromkeys(others for (others, _), points in series.items() if len(points) > 1))
        if not held:
            continue
        columns = min(len(held), 2)
        figure, axes = panels(math.ceil(len(held) / columns), columns, {line.norm: styles[line.norm] for line in lines})
        for (others, norm), points in series.items():
            if others in held:
                panel, places = axes[held.index(others)], sorted(points)
                panel.plot(places, [np.mean(points[x] or [math.nan]) for x in places], **styles[norm])
                seeds = np.array([(x, y) for x in places for y in points[x]]).reshape(-1, 2)
                panel.plot(*seeds.T, ".", color=styles[norm]["color"], alpha=0.4)
                panel.set_xticks(range(len(values)), values)
                panel.set(title=others, ylabel=f"validation {METRICS[lines[0].seeds[0].metric].title}")
                panel.set_xlim(-0.3, len(values) - 0.7)
        for panel in axes[len(held) :]:
            panel.set_visible(False)
        figure.supxlabel(key, fontsize="medium")
        reading = (
            "Validation scores, since a value must not be chosen on the test set. Lines join the means, "
            "and dots are single seeds. Diverged seeds are left out, and collapsed ones are "
            "included: the table counts both."
        )
        yield Plot(f"sweep-{key}", f"Sweep over {key}", reading, figure)


def tuning_plots(tunings: list[Tuning], styles: dict[str, Style]) -> Iterator[Plot]:
    """tunings: the norms of one comparison."""
    for key in dict.fromkeys(key for tuning in tunings for key in tuning.chosen):
        takers, metric = [tuning for tuning in tunings if key in tuning.chosen], METRICS[tunings[0].metric]
        figure, (panel,) = panels(1, 1, {tuning.norm: styles[tuning.norm] for tuning in takers})
        for tuning in takers:
            _trials(panel, tuning, key, styles[tuning.norm], worst_at=0.96 if metric.lower_is_better else 0.04)
        values = sorted({trial.values[key] for tuning in takers for trial in tuning.along(key)})
        panel.set(xscale="log", xlabel=key, ylabel=f"validation {metric.title}")
        panel.set_xticks(values, [f"{value:.3g}" for value in values])
        panel.minorticks_off()
        if metric.lower_is_better and panel.dataLim.ymax > 3 * panel.dataLim.ymin:
            logarithmic(panel)
        reading = (
            "One trial for each value, with a seed that no table uses. A ring marks the chosen value, and a cross a "
            f"trial that diverged. The thick part spans the values within {TOLERANCE:.0%} of the norm's best. Any "
            "other tuned key has its chosen value."
        )
        yield Plot(f"tuning-{key}", f"Tuning {key}", reading, figure)


def _trials(panel: Axes, tuning: Tuning, key: str, style: Style, worst_at: float) -> None:
    """worst_at: the height of diverged trials, as a share of the panel's."""
    values, scores = np.array([(trial.values[key], trial.valid) for trial in tuning.along(key)], dtype=float).T
    lost, colour = values[np.isnan(scores)], style["color"]
    panel.plot(values, scores, **style)
    panel.plot(lost, [worst_at] * len(lost), "x", color=colour, transform=panel.get_xaxis_transform())
    if tolerated := tuning.tolerated(key):
        within, chosen = (tolerated.low <= values) & (values <= tolerated.high), values == tuning.chosen[key]
        panel.plot(values[within], scores[within], color=colour, lw=5, alpha=0.2)
        panel.plot(values[chosen], scores[chosen], "o", color=colour, fillstyle="none", markersize=11)


def _numeric_order(value: str) -> float:
    try:
        return float(value.partition(":")[0])
    except ValueError:
        return math.inf
