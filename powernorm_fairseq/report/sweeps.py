"""A figure for each key that a table's runs sweep over."""

import math
from collections.abc import Iterator

import numpy as np

from ..results.metrics import METRICS
from ..results.result import grouped, numbers
from .figures import Plot
from .style import Style, panels
from .tables import Line


def sweep_plots(lines: list[Line], styles: dict[str, Style]) -> Iterator[Plot]:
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


def _numeric_order(value: str) -> float:
    try:
        return float(value.partition(":")[0])
    except ValueError:
        return math.inf
