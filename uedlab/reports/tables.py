"""A report's tables, and each as CSV, Markdown, LaTeX and HTML. Text stays text in all four."""

import html
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from uedlab.reports.comparison import Comparison
from uedlab.reports.seeds import Group
from uedlab.reports.statistics import Estimate, standard_error
from uedlab.reports.wording import MEASURES
from uedlab.runs.logs import as_text_cell, csv_text

MOST_PAIRED_GROUPS = 12
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
}
_LATEX |= {"*": "{*}"} | {mark: f"\\{mark}" for mark in "&%$#_{}"}


class Spread(NamedTuple):
    value: float
    sem: float | None

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        return cls(float(values.mean()), float(standard_error(values)) if len(values) > 1 else None)


Cell = str | int | float | Estimate | Spread


def _shown(cell: Cell) -> str:
    if isinstance(cell, str | int):
        return f"{cell:,}" if isinstance(cell, int) else " ".join(cell.split())
    numbers: tuple[float | None, ...] = (cell,) if isinstance(cell, float) else cell
    digits = 3 if abs(numbers[0] or 0) < 10 else 1
    first, *others = (f"{number:.{digits}f}" for number in numbers if number is not None)
    return first + ("", " ± {}", " [{}, {}]")[len(others)].format(*others)


@dataclass
class Table:
    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]

    def _cells(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [
            [*map(escape, self.header)],
            *([escape(_shown(x)) for x in row] for row in self.rows),
        ]

    def as_csv(self) -> str:
        """Unrounded, with a column for each end of an interval."""
        header = []
        for name, cell in zip(self.header, self.rows[0], strict=True):
            header += [name, *(f"{name} {part}" for part in getattr(cell, "_fields", ())[1:])]
        flat = [
            [x for cell in row for x in (cell if isinstance(cell, tuple) else [cell])]
            for row in self.rows
        ]
        safe = ([as_text_cell(x) if isinstance(x, str) else x for x in row] for row in flat)
        return csv_text([[*map(as_text_cell, header)], *safe])

    def as_markdown(self) -> str:
        header, *rows = self._cells(
            lambda text: re.sub(r"([\\|*_`<>&~$]|\](?=[(\[]))", r"\\\1", text)
        )
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))

    def as_latex(self) -> str:
        cells = self._cells(lambda text: text.translate(str.maketrans(_LATEX)))
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        begin = r"\begin{tabular}{l" + "r" * (len(self.header) - 1) + "}"
        lines = ["% Needs the booktabs package.", begin, r"\toprule", header, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def as_html(self) -> str:
        header, *rows = self._cells(html.escape)
        lines = [f"<tr><th>{'</th><th>'.join(header)}</th></tr>"]
        lines += [f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows]
        return "<table>\n" + "\n".join(lines) + "\n</table>"


def tables_of(study: Comparison) -> Iterator[Table]:
    by_label = {group.label: group for group in study.groups}
    metric = study.metric_name
    if study.scores:
        yield Table(
            "summary",
            f"{metric} over {len(study.env_ids)} environment{'s' * (len(study.env_ids) != 1)}",
            "Brackets are 95% intervals over runs. One run, or returns that all tie, give none.",
            ["Setting", "Seeds", *next(iter(study.aggregates.values()))],
            [
                [label, len(study.scores[label]), *own.values()]
                for label, own in study.aggregates.items()
            ],
        )
        yield Table(
            "environments",
            f"{metric} by environment",
            "Mean and standard error over seeds.",
            ["Environment", *study.scores],
            [
                [env_id, *(Spread.of(own[:, k]) for own in study.scores.values())]
                for k, env_id in enumerate(study.env_ids)
            ],
        )
    if study.published:
        ours: list[list[Cell]] = [
            [label, Spread.of(own.mean(axis=1)), len(own), _budget(by_label[label]), "these runs"]
            for label, own in study.scores.items()
        ]
        theirs: list[list[Cell]] = [
            [
                known.preset,
                Spread.of(np.array(known.scores)),
                len(known.scores),
                known.budget,
                known.source,
            ]
            for known in study.published
        ]
        caption = "The same test levels and sampled actions; training and budgets may differ."
        yield Table(
            "published",
            "Beside published results",
            caption,
            ["Setting", metric, "Seeds", "Budget", "Source"],
            ours + theirs,
        )
    if 1 < len(study.scores) <= MOST_PAIRED_GROUPS:
        pairs = (pair for pair in permutations(study.scores, 2) if _is_ahead(study, *pair))
        yield Table(
            "improvement",
            "Probability of improvement",
            f"The chance that a run of X has a higher {metric.lower()} than one of Y on a random "
            "environment. Ties count half.",
            ["X", "Y", "P(X > Y)"],
            [[x, y, study.improvement(x, y)] for x, y in pairs],
        )
    elif len(study.scores) > 1:
        study.notes.append(
            f"With over {MOST_PAIRED_GROUPS} settings, pairs of them are not compared."
        )
    if study.cvars:
        yield Table(
            "cvar",
            "Worst case",
            f"CVaR: the mean {study.worst_case_measure} on each run's worst share of the levels. "
            "Mean and standard error over seeds.",
            ["Setting", *(f"{alpha}%" for alpha in study.alphas)],
            [[label, *map(Spread.of, own.T)] for label, own in study.cvars.items()],
        )
    if any(seed.tuning for group in study.groups for seed in group.seeds):
        yield Table(
            "tuning",
            "Tuning",
            "Trials were judged on validation levels. The runs above are fresh seeds of the chosen "
            "values, which scored best or tied for it.",
            [
                *("Setting", "Trials", "Stopped early", "Failed"),
                *("Best on validation", "Measure", "Chosen"),
            ],
            [[group.label, *_tuning(group.seeds[0].tuning)] for group in study.groups],
        )
    header = ["Setting", "Run", "Seed", "Budget", metric]
    yield Table("runs", "Every run", "", header, list(_runs(study)))


def _tuning(record: Mapping[str, Any]) -> list[Cell]:
    if not record:
        return [0, 0, 0, "", "", ""]
    ends = [trial["end"] for trial in record["trials"]]
    chosen = ", ".join(f"{name} {value}" for name, value in record["chosen"].items())
    measures = [trial["measure"] for trial in record["trials"] if "measure" in trial]
    measure = MEASURES.get(measures[0], "") if measures else "not recorded"
    counts = len(ends), ends.count("stopped"), ends.count("failed")
    return [*counts, float(record["best"]), measure, chosen]


def _runs(study: Comparison) -> Iterator[list[Cell]]:
    for group in study.groups:
        scores = study.scores.get(group.label)
        means = [] if scores is None else scores.mean(axis=1).tolist()
        mean_of = dict(zip(group.evaluated, means, strict=False))
        for seed in sorted(group.seeds, key=lambda seed: seed.settings.get("seed") or 0):
            number = str(seed.settings.get("seed", ""))
            budget = _budget(Group("", [seed]))
            yield [group.label, seed.name, number, budget, mean_of.get(seed, "")]


def _is_ahead(study: Comparison, label: str, other: str) -> bool:
    return (study.scores[label].mean(), other) > (study.scores[other].mean(), label)


def _budget(group: Group) -> str:
    logs = [seed.log for seed in group.seeds if "total_student_grad_updates" in seed.log]
    if not logs:
        return "unknown"
    columns = ("env_steps", "total_student_grad_updates", "minutes")
    steps, updates, minutes = (np.mean([log[name][-1] for log in logs]) for name in columns)
    return f"{steps / 1e6:.3g}M steps, {updates:,.0f} updates, {minutes:.3g} min"
