"""`uedlab report`: the page, and each table and figure as a file."""

import base64
import io
from collections.abc import Collection, Sequence
from html import escape
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import matplotlib
import yaml
from matplotlib import colormaps
from matplotlib.colors import is_color_like

from uedlab.arguments import comma_list
from uedlab.reports import scout_paths
from uedlab.reports.comparison import Comparison
from uedlab.reports.figures import CURVE_HEADER, STYLE, Plot, Plotter
from uedlab.reports.headline import Headline
from uedlab.reports.output import PAGE, OutputFolder
from uedlab.reports.seeds import Group
from uedlab.reports.settings import ReportSettings
from uedlab.reports.sources import gather
from uedlab.reports.tables import Table, tables_of
from uedlab.runs.logs import as_text_cell, csv_text
from uedlab.util.errors import UserError, unknown, warn
from uedlab.util.files import expand
from uedlab.util.plugins import load_plugins
from uedlab.util.sections import from_keywords

_DASHES = ("-", "--", ":", "-.")
_CURVES = ("png", "pdf", "csv")
_TABLE = ("csv", "md", "tex")
_BOTH = (*_TABLE, "png", "pdf")
# The page's sections in order, each with the kinds of file that it can have.
_SECTIONS = {
    "seeds": _BOTH,
    "summary": _BOTH,
    "published": _TABLE,
    "tuning": _TABLE,
    "improvement": _TABLE,
    "environments": _BOTH,
    "cvar": _BOTH,
    "learning": _CURVES,
    "levels": _CURVES,
    "starts": _CURVES,
    "scout_path": _BOTH,
    "curriculum": _CURVES,
    "ranges": _CURVES,
    "top_levels": ("png", "pdf"),
    "runs": _TABLE,
}
FILES = (PAGE, *(f"{name}.{kind}" for name, kinds in _SECTIONS.items() for kind in kinds))
CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2330; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin: 2.5rem 0 0; font-size: 1.2rem; }
p, li { color: #525b6b; margin: .3rem 0; }
img { max-width: 100%; margin-top: 1rem; }
div { overflow-x: auto; }
table { border-collapse: collapse; margin-top: .8rem; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .3rem 1.2rem .3rem 0; border-bottom: 1px solid #e3e6ec; }
td { white-space: nowrap; }
#runs td:nth-child(2) { white-space: normal; overflow-wrap: anywhere; font-size: .8rem; }
"""


def arranged(groups: list[Group], options: ReportSettings) -> tuple[list[Group], dict[str, Any]]:
    """The groups, renamed and in order, and each label's line style.

    `--order` and `--colors` may call a setting by its own name or by its new label.
    """
    by_name = {group.label: group for group in groups}
    for name, label in _pairs("labels", options.labels, by_name).items():
        by_name[name].label = label
    labels = {group.label: group for group in groups}
    if len(labels) < len(groups):
        raise UserError("--labels gives two settings the same label.")
    by_name |= labels
    asked = [] if options.order is None else comma_list(options.order)
    for name in (name for name in asked if name not in by_name):
        raise unknown("setting in --order:", name, by_name)
    first = dict.fromkeys(by_name[name].label for name in asked)
    groups = [labels[label] for label in first | labels]
    styles = {
        group.label: {"color": colormaps["tab10"](k % 10), "linestyle": _DASHES[k // 10 % 4]}
        for k, group in enumerate(groups)
    }
    for name, colour in _pairs("colors", options.colors, by_name).items():
        if not is_color_like(colour):
            raise UserError(f"--colors: {colour!r} is no colour. Try a name, or #1f77b4.")
        styles[by_name[name].label]["color"] = colour
    return groups, styles


def _pairs(flag: str, text: str | None, known: Collection[str]) -> dict[str, str]:
    """`name=value,name=value`, or a YAML mapping where the text holds commas."""
    pairs: Any = None
    if text and text.startswith("{"):
        try:
            pairs = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError:
            pairs = {"": ""}
    else:
        pairs = dict(_split(pair, known) for pair in comma_list(text))
    if not all(name and value and isinstance(value, str) for name, value in pairs.items()):
        raise UserError(f"--{flag} must look like dr=this,plr=that, not {text!r}.")
    for name in pairs.keys() - known:
        raise unknown(f"setting in --{flag}:", name, known)
    return pairs


def _split(pair: str, known: Collection[str]) -> tuple[str, str]:
    """A setting's name may hold `=` itself, and so may its label."""
    cuts = [(pair[:at].strip(), pair[at + 1 :].strip()) for at, c in enumerate(pair) if c == "="]
    return next((cut for cut in reversed(cuts) if cut[0] in known), cuts[-1] if cuts else ("", ""))


def report(*runs: str | PathLike[str], **flags: object) -> Path:
    """Write a report, as `uedlab report` does.

    Args:
        *runs: Run folders, eval CSVs, or folders of either.
        **flags: Any flag of `uedlab report`.

    Returns:
        The page's path.
    """
    options = from_keywords(ReportSettings, flags)
    load_plugins(comma_list(options.plugin))
    return write_report([fspath(run) for run in runs], options)


def report_folder(options: ReportSettings) -> OutputFolder:
    """The folder that `--out` names."""
    return OutputFolder(options.out, "report", FILES)


def write_report(
    sources: Sequence[str | Path], options: ReportSettings, headline: Headline | None = None
) -> Path:
    """Write the page and its files, and print the summary.

    Args:
        sources: Run folders, eval CSVs, or folders of either.
        options: The command's flags.
        headline: A result for the top of the page. Only the evaluations behind it are then used.

    Returns:
        The page's path.
    """
    notes: list[str] = []
    evaluations = headline.evaluations if headline else None
    groups, styles = arranged(gather(sources, options, notes, evaluations), options)
    if not any(seed.log or seed.means for group in groups for seed in group.seeds):
        raise UserError("these runs have no log rows and no evaluation yet.")
    folder = report_folder(options)
    folder.check([PAGE], map(expand, sources))
    study = Comparison(groups, options, notes)
    tables = {table.name: table for table in tables_of(study)}
    with matplotlib.rc_context(STYLE):
        plots = {plot.name: plot for plot in Plotter(study, styles, options).plots()}
        examples = scout_paths.examples_of(groups, notes)
        if examples:
            tables["scout_path"] = scout_paths.table(examples)
        if any(example.has_pictures for example in examples.values()):
            plots["scout_path"] = scout_paths.plot(examples, options.figure_width)
        if headline:
            tables["seeds"] = headline.table()
            plots["seeds"] = headline.plot(styles, options.figure_width)
        images = {
            f"{name}.{kind}": _rendered(plot, kind)
            for name, plot in plots.items()
            for kind in ("png", "pdf")
        }
    sections = [_section(name, tables.get(name), plots.get(name), images) for name in _SECTIONS]
    if headline:
        sections.insert(0, f"<p><strong>{escape(headline.sentence)}</strong></p>")
    notes = list(dict.fromkeys(notes))
    page = _page(options.title, folder.mark, notes, sections)
    folder.write({**images, **_texts(tables, plots), PAGE: page})
    for note in notes:
        warn(note)
    shown = tables.get("seeds") or tables.get("summary")
    if shown:
        print(f"{shown.title}. {shown.caption}\n")
        print(shown.as_markdown().replace("\\", ""))
    return folder.page


def _texts(tables: dict[str, Table], plots: dict[str, Plot]) -> dict[str, str]:
    """By file name, each table in three formats, and the points of each figure of curves."""
    texts = {}
    for name, table in tables.items():
        texts[f"{name}.csv"] = table.as_csv()
        texts[f"{name}.md"] = table.as_markdown()
        texts[f"{name}.tex"] = table.as_latex()
    for name, plot in plots.items():
        if plot.points:
            rows = [[*map(as_text_cell, row[:2]), *row[2:]] for row in plot.points]
            texts[f"{name}.csv"] = csv_text([CURVE_HEADER, *rows])
    return texts


def _rendered(plot: Plot, kind: str) -> bytes:
    data = io.BytesIO()
    plot.figure.savefig(
        data, format=kind, dpi=150, metadata={"CreationDate": None} if kind == "pdf" else None
    )
    # Finding the layout costs as much as drawing, so the next format keeps this one.
    plot.figure.set_layout_engine("none")
    return data.getvalue()


def _section(name: str, table: Table | None, plot: Plot | None, images: dict[str, bytes]) -> str:
    heading = table or plot
    if not heading:
        return ""
    parts = [
        f'<section id="{name}"><h2>{escape(heading.title)}</h2><p>{escape(heading.caption)}</p>'
    ]
    if table:
        parts.append(f"<div>{table.as_html()}</div>")
    if plot:
        data = base64.b64encode(images[f"{name}.png"]).decode()
        parts.append(f'<img alt="{escape(heading.title)}" src="data:image/png;base64,{data}">')
    return "\n".join([*parts, "</section>"])


def _page(title: str, mark: str, notes: list[str], sections: list[str]) -> str:
    head = f'<meta charset="utf-8">{mark}<meta name="viewport" content="width=device-width">'
    listed = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return "\n".join(
        [
            f'<!doctype html><html lang="en"><head>{head}',
            f"<title>{escape(title)}</title><style>{CSS}</style></head>",
            f"<body><h1>{escape(title)}</h1><ul>{listed}</ul>",
            *sections,
            "</body></html>\n",
        ]
    )
