"""How figures look: one colour and one marker for each norm, and plain axes."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

Style = dict[str, Any]

# Okabe and Ito's colours, then Paul Tol's muted ones. Markers tell the norms apart in grey print too.
KNOWN = {
    "ln": ("#000000", "o"),
    "ln_simple": ("#999999", "h"),
    "rms": ("#009E73", "P"),
    "bn": ("#D55E00", "s"),
    "bn_scaled": ("#E69F00", "D"),
    "rbn": ("#CC79A7", "X"),
    "pn_v": ("#56B4E9", "v"),
    "pn": ("#0072B2", "^"),
}
SPARE = [
    ("#882255", "<"),
    ("#999933", ">"),
    ("#332288", "p"),
    ("#44AA99", "*"),
    ("#AA4499", "d"),
    ("#117733", "H"),
    ("#CC6677", "8"),
    ("#88CCEE", "x"),
]

SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 150,
    "text.parse_math": False,  # a $ in a user's name is a $
}
WIDTH, PANEL_HEIGHT, ABOVE, BELOW = 9.0, 1.9, 0.65, 0.5  # inches


def styles(norms: Iterable[str]) -> dict[str, Style]:
    chosen = KNOWN | dict(zip(sorted(set(norms) - set(KNOWN)), itertools.cycle(SPARE)))
    return {norm: {"color": colour, "marker": marker} for norm, (colour, marker) in chosen.items()}


def panels(rows: int, columns: int, legend: dict[str, Style], share_rows: bool = False) -> tuple[Figure, list[Axes]]:
    """With fixed margins, since a layout engine draws everything twice."""
    height = rows * (PANEL_HEIGHT + 0.6) - 0.6 + ABOVE + BELOW
    figure = Figure(figsize=(WIDTH, height))
    margins = {"left": 0.085, "right": 0.985, "top": 1 - ABOVE / height, "bottom": BELOW / height}
    gaps = {"wspace": 0.08 if share_rows else 0.3, "hspace": 0.36}
    figure.subplots(rows, columns, sharey="row" if share_rows else False, gridspec_kw=margins | gaps)
    handles = [Line2D([], [], label=norm, **style) for norm, style in legend.items()]
    figure.legend(handles=handles, loc="upper center", ncols=8, frameon=False)
    return figure, figure.axes


def logarithmic(axes: Axes) -> None:
    """After plotting. Ticks are plain numbers, and there are some however few decades the data spans."""
    if not 0 < axes.dataLim.minposy <= axes.dataLim.ymax:
        return
    axes.set_yscale("log", nonpositive="mask")
    low, high = axes.get_ylim()
    decades = math.log10(high / low)
    ticks = MaxNLocator(4) if decades < 0.8 else LogLocator(subs=(1, 2, 5) if decades < 2.2 else (1,), numticks=7)
    axes.yaxis.set(major_locator=ticks, minor_locator=NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))


def stacked_panels(lines: list[int]) -> tuple[Figure, list[Axes]]:
    """One above another, each high enough for so many labelled lines."""
    figure = Figure(figsize=(WIDTH, 0.26 * sum(lines) + 0.7 * len(lines)), layout="constrained")
    figure.subplots(len(lines), height_ratios=lines)
    return figure, figure.axes
