"""The figures of one comparison, each with how to read it."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from matplotlib import cbook
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..results.history import History, Series, layers_in_order
from ..results.lines import Line
from ..results.result import IN_WARMUP, OK
from .style import Style, logarithmic, panels

FIFTHS = 5
BOX_PARTS = ("whislo", "q1", "med", "q3", "whishi")
FLUCTUATIONS = {
    "mean_distance": r"$\Vert\mu_B - \mu\Vert\,/\,d$",
    "variance_distance": r"$\Vert\sigma_B^2 - \sigma^2\Vert\,/\,d$",
    "power_distance": r"$\Vert q - \psi^2\Vert\,/\,d$",
    "g_mean": r"$\Vert g_\mu\Vert\,/\,d$",
    "g_variance": r"$\Vert g_{\sigma^2}\Vert\,/\,d$",
    "g_power": r"$\Vert g_{\psi^2}\Vert\,/\,d$",
    "g_mean_max": r"largest entry of $g_\mu$",
    "g_variance_max": r"largest entry of $g_{\sigma^2}$",
    "g_power_max": r"largest entry of $g_{\psi^2}$",
}
TID = {
    "tid_mean": r"$\Vert\mu_B - \mu\Vert\,/\,\Vert\sigma\Vert$",
    "tid_std": r"$\Vert\sigma_B - \sigma\Vert\,/\,\Vert\sigma\Vert$",
    "tid_power": r"$\Vert\sqrt{q} - \psi\Vert\,/\,\Vert\psi\Vert$",
}
LAYERS = {
    "input_gradient": "gradient at the input",
    "nu": "‖ν‖, of norms that have it",
    "output_mean": "share of the mean in the output",
    "input_condition_50": "input: largest / median eigenvalue",
    "output_condition_50": "output: largest / median eigenvalue",
    "mean_left": "mean that PN would leave",
}


class Plot(NamedTuple):
    name: str
    title: str
    reading: str
    figure: Figure


class Norm(NamedTuple):
    """A line of a table, as figures need it."""

    label: str
    style: Style
    started: list[History]
    finished: list[History]  # "late in training" means nothing for the others


def comparison_plots(lines: list[Line], styles: dict[str, Style]) -> Iterator[Plot]:
    """Those for which there is something to show."""
    norms = [_norm(line, styles) for line in lines]
    yield from _learning_curves(norms)
    if norms := [norm for norm in norms if any(history.by_layer("tid_mean") for history in norm.finished)]:
        yield _fluctuations(norms)
        yield Plot(
            "tid",
            "Training-inference discrepancy (TID) by layer",
            "How far a batch's statistic lies from its running average, over the last fifth of training. All three "
            "averages have BN's momentum, so for BN they are what evaluation uses, and for other norms a shadow. These "
            "are free of scale, so norms can be compared. Wang et al. expect BN to fail where the first two are high. "
            "Bands span the seeds.",
            _by_layer(norms, TID),
        )
        yield Plot(
            "layers",
            "Gradients, conditioning and the mean, by layer",
            "Over the last fifth of training; eigenvalues are from the last records that have them. Shen et al. expect "
            "PN's gradients to be no larger than BN's, and ν to stay bounded. A smaller ratio of eigenvalues is better "
            "conditioned. The two means run from 0 (centred) to 1 (all tokens alike).",
            _by_layer(norms, LAYERS),
        )
        yield _spectrum(norms)


def _norm(line: Line, styles: dict[str, Style]) -> Norm:
    finished = [row.history for row in line.seeds if row.status in (OK, IN_WARMUP)]
    label = f"{line.norm} {line.version}".strip() + f" ({line.status})" * (len(finished) < len(line.seeds))
    return Norm(label, styles[line.norm], [row.history for row in line.seeds], finished)


def _legend(norms: list[Norm]) -> dict[str, Style]:
    return {norm.label: norm.style for norm in norms}


def _learning_curves(norms: list[Norm]) -> Iterator[Plot]:
    curves: dict[str, Callable[[History], Series]] = {
        "training loss (bits)": lambda history: history.curve("loss"),
        "validation loss (bits)": lambda history: history.curve("valid_loss", "valid_num_updates"),
    }
    if not any(curve(history) for curve in curves.values() for norm in norms for history in norm.started):
        return
    figure, axes = panels(1, 2, _legend(norms))
    for panel, (title, curve) in zip(axes, curves.items(), strict=True):
        tops = []
        for norm in norms:
            for history in norm.started:
                updates, losses = _smoothed(curve(history))
                panel.plot(updates, losses, **norm.style, markevery=max(len(updates) // 6, 1), alpha=0.8)
                tops += list(losses[len(losses) // 10 :]) if history in norm.finished else []
        if tops and (low := panel.dataLim.ymin) < max(tops):  # neither the start nor a divergence squeezes the rest
            panel.set_ylim(low - 0.05 * (max(tops) - low), max(tops) + 0.1 * (max(tops) - low))
        panel.set(title=title, xlabel="update")
    reading = (
        "A line for each seed; one that stops short diverged or is unfinished. Judge by the validation loss: in a "
        "decoder, a batch's statistics include later tokens, which can flatter a batch-axis norm's training loss."
    )
    yield Plot("curves", "Learning curves", reading, figure)


def _smoothed(series: Series, points: int = 60) -> tuple[np.ndarray, np.ndarray]:
    """Means over runs of consecutive finite values."""
    pairs = np.array(sorted(pair for pair in series.items() if math.isfinite(pair[1]))).reshape(-1, 2)
    means = [part.mean(0) for part in np.array_split(pairs, min(points, len(pairs)) or 1) if len(part)]
    updates, values = np.array(means).reshape(-1, 2).T
    return updates, values


def _fluctuations(norms: list[Norm]) -> Plot:
    figure, axes = panels(3, 3, _legend(norms), share_rows=True)
    width = 0.8 / len(norms)
    for panel, (measure, title) in zip(axes, FLUCTUATIONS.items(), strict=True):
        for number, norm in enumerate(norms):
            _boxes(panel, _by_fifth(norm.finished, measure), (number + 0.5) * width - 0.4, width, norm.style["color"])
        panel.set_xticks(range(FIFTHS), [f"{100 * (fifth + 1) // FIFTHS}%" for fifth in range(FIFTHS)])
        panel.set_xlim(-0.5, FIFTHS - 0.5)
        panel.set_title(title, parse_math=True)
        panel.grid(False, axis="x")
    for first in axes[::3]:
        logarithmic(first)
    for panel in axes[-3:]:
        panel.set_xlabel("fifth of training")
    reading = (
        "Shen et al.'s box plots, over the recorded batches, layers and seeds. Top: how far a batch's statistic lies "
        "from the running one. Middle: the part of the gradient that passes through it. Bottom: that part's outliers. "
        "They expect the right-hand column, PN's, to be the lowest and tightest. Layer scale shrinks the top row by "
        "itself, so between norms use the TID instead."
    )
    return Plot("fluctuations", "How the statistics fluctuate", reading, figure)


def _by_fifth(histories: list[History], measure: str) -> list[list[float]]:
    fifths: list[list[float]] = [[] for _ in range(FIFTHS)]
    for history in histories:
        layers = history.by_layer(measure).values()
        last = max(map(max, layers), default=1)
        for update, value in (pair for series in layers for pair in series.items() if 0 < pair[1] < math.inf):
            fifths[(update - 1) * FIFTHS // last].append(value)
    return fifths


def _boxes(panel: Axes, samples: list[list[float]], offset: float, width: float, colour: str) -> None:
    """Tukey's, as a few collections: matplotlib's own box plot makes six artists of each box, and takes seconds."""
    filled = {place + offset: np.array(values) for place, values in enumerate(samples) if values}
    if not filled:
        return
    boxes = [cbook.boxplot_stats(values)[0] for values in filled.values()]
    places, part = np.array([*filled]), {key: np.array([box[key] for box in boxes]) for key in BOX_PARTS}
    left, right = places - 0.4 * width, places + 0.4 * width
    corners = np.array([[left, part["q1"]], [right, part["q1"]], [right, part["q3"]], [left, part["q3"]]])
    panel.add_collection(PolyCollection([*corners.transpose(2, 0, 1)], facecolor=(colour, 0.35), edgecolor=colour))
    panel.vlines([*places, *places], [*part["whislo"], *part["q3"]], [*part["q1"], *part["whishi"]], colour, lw=0.8)
    panel.hlines(part["med"], left, right, colour)
    outliers = np.array([(x, y) for x, box in zip(places, boxes, strict=True) for y in box["fliers"]]).reshape(-1, 2)
    panel.plot(*outliers.T, ".", color=colour, markersize=2, alpha=0.5, markeredgewidth=0)


def _by_layer(norms: list[Norm], titles: dict[str, str]) -> Figure:
    figure, axes = panels(len(titles) // 3, 3, _legend(norms))
    layers = layers_in_order([history for norm in norms for history in norm.finished])
    places = {layer: place for place, layer in enumerate(layers, 1)}
    for panel, (measure, title) in zip(axes, titles.items(), strict=True):
        for norm in norms:
            seeds = [history.late_means(measure) for history in norm.finished]
            _band(panel, [{places[layer]: value for layer, value in seed.items()} for seed in seeds], norm.style)
        panel.set_xlim(0.7, len(places) + 0.3)
        panel.set_title(title, parse_math=True)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        if not panel.lines:
            panel.set(xticks=[], yticks=[])
        elif "condition" in measure or "gradient" in measure:
            logarithmic(panel)
        else:
            panel.set_ylim(0, 1.08 * panel.dataLim.ymax or 1)
    for panel in axes[-3:]:
        panel.set_xlabel("norm layer, from the input")
    return figure


def _band(panel: Axes, seeds: list[dict[int, float]], style: Style) -> None:
    """The mean over seeds, and their range."""
    places = sorted({x for seed in seeds for x, y in seed.items() if math.isfinite(y)})
    values = [[seed[x] for seed in seeds if math.isfinite(seed.get(x, math.nan))] for x in places]
    if places:
        panel.plot(places, [*map(np.mean, values)], **style, markevery=max(len(places) // 8, 1))
        panel.fill_between(places, [*map(min, values)], [*map(max, values)], color=style["color"], alpha=0.15, lw=0)


def _spectrum(norms: list[Norm]) -> Plot:
    figure, (panel,) = panels(1, 1, _legend(norms))
    for norm in norms:
        _band(panel, [history.last_spectrum() for history in norm.finished], norm.style)
    panel.set(title="singular value over the largest", xlabel="rank")
    logarithmic(panel)
    reading = (
        "The embedding matrix at its last record. A curve that falls more slowly means that words use more of the "
        "space."
    )
    return Plot("spectrum", "Spectrum of the embeddings", reading, figure)
