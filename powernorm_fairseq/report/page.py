"""Write `report.html`, and beside it `report/` with the same tables and figures as files."""

import base64
import io
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jinja2
import matplotlib.style
from filelock import FileLock

from .. import __version__
from ..errors import UserError
from ..files import replacing, write_text
from ..results.design import Design
from ..results.lines import Line
from ..results.result import Result, grouped
from . import style, table_formats
from .collect import collect, designs
from .contrasts import differences_plot
from .figures import Plot, comparison_plots
from .samples import Samples, samples
from .sweeps import sweep_plots, tuning_plots
from .tables import Bold, Table, tables

PAGE, FOLDER = "report.html", "report"


class Image(NamedTuple):
    title: str
    reading: str
    file: str  # without its ending
    png: str  # in base64


class Section(NamedTuple):
    title: str
    images: list[Image]
    samples: Samples | None = None


def write_report(paths: list[Path], out: Path, baseline: str | None = None, margin: float | None = None) -> Path:
    design = replace(designs(paths).updated(Design(baseline=baseline)), margin=margin)
    rows = collect(paths, design)
    if baseline and baseline not in (norms := dict.fromkeys(row.norm for row in rows)):
        raise UserError(f"baseline={baseline} has no runs here: choose from {', '.join(norms)}.")
    found, folder = tables(rows, design), out / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"), matplotlib.style.context(style.SETTINGS, after_reset=True):
        write_text(folder / "tables.md", "\n\n".join(map(table_formats.markdown, found)) + "\n")
        preamble = "% Needs \\usepackage{booktabs,graphicx}"
        write_text(folder / "tables.tex", "\n\n".join([preamble, *map(table_formats.latex, found)]) + "\n")
        # With the mark, spreadsheets read it as UTF-8.
        write_text(folder / "tables.csv", "\ufeff" + table_formats.spreadsheet(found))
        styles = style.styles(row.norm for row in rows)
        sections = [
            section
            for table in found
            for section in _sections(table, styles, folder)
            if section.images or section.samples
        ]
        write_text(out / PAGE, _render(found, sections, rows))
    return out / PAGE


def _sections(table: Table, styles: dict[str, style.Style], folder: Path) -> list[Section]:
    first = table.lines[0].seeds[0]
    stem, comparisons = f"{first.recipe}-{first.scale}", grouped(table.lines, lambda line: line.comparison)
    overview = [*differences_plot(table.lines, styles), *sweep_plots(table.lines, styles)]
    sections = [Section(table.name, [_save(plot, folder, f"{stem}-{first.comparison}") for plot in overview])]
    return sections + [_comparison(lines, table.name, styles, folder, stem) for lines in comparisons]


def _comparison(lines: list[Line], name: str, styles: dict[str, style.Style], folder: Path, stem: str) -> Section:
    setting, tunings = lines[0].setting, [line.tuning for line in lines if line.tuning]
    title = ", ".join([name, *(f"{key}={value}" for key, value in setting.items())])
    stem += f"-{tunings[0].shared}-{'-'.join(tunings[0].keys)}" if tunings else f"-{lines[0].seeds[0].comparison}"
    stem += f"-{lines[0].comparison}" * ("hardware" in setting)
    is_new = not tunings or any(tuning.comparison != tuning.shared for tuning in tunings)  # or its runs are shown above
    plots = [*tuning_plots(tunings, styles), *(comparison_plots(lines, styles) if is_new else ())]
    return Section(title, [_save(plot, folder, stem) for plot in plots], samples(lines) if is_new else None)


def _save(plot: Plot, folder: Path, stem: str) -> Image:
    name, png = re.sub(r"[^A-Za-z0-9_-]", "_", f"{stem}-{plot.name}"), io.BytesIO()
    plot.figure.savefig(png, format="png")
    with replacing(folder / f"{name}.png") as temporary:
        temporary.write_bytes(png.getvalue())
    with replacing(folder / f"{name}.pdf") as temporary:
        plot.figure.savefig(temporary, format="pdf", metadata={"CreationDate": None})  # the same runs, the same bytes
    return Image(plot.title, plot.reading, f"{FOLDER}/{name}", base64.b64encode(png.getvalue()).decode())


def _render(found: list[Table], sections: list[Section], rows: list[Result]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.tests["bold"] = lambda cell: isinstance(cell, Bold)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(tables=found, sections=sections, runs=rows, version=__version__)
