"""A probe's page, and the files behind it."""

import json
from contextlib import closing, suppress
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

import numpy as np

from uedlab.algos.play_levels import play_levels
from uedlab.envs.boxes import BoxDomain
from uedlab.envs.gymnasium_ids.credentials import masked
from uedlab.envs.gymnasium_ids.levels import RangeDomain
from uedlab.envs.vector import Levels
from uedlab.envs.wrappers import Watch
from uedlab.evaluation.watching import MAX_STEPS
from uedlab.probing import maps
from uedlab.probing.failures import EPISODES, Failure
from uedlab.probing.subject import Subject
from uedlab.reports.command import CSS
from uedlab.reports.tables import Cell, Table
from uedlab.runs.folder import PRETRAINED
from uedlab.runs.logs import as_text_cell, csv_text
from uedlab.training.final_outputs import command_line
from uedlab.util.errors import UserError
from uedlab.util.files import atomic_write, expand, make_folder, write_text
from uedlab.util.images import Film, save_gif

FORMAT_VERSION = 1
_MARK = '<meta name="generator" content="uedlab probe">'
_FILES, _FOLDERS = (
    ("index.html", "map.png", "episodes.csv", "summary.json"),
    ("levels", "shrunk", "gifs"),
)
# With fewer failures or successes than this, the returns say more.
_FEWEST_MAPPED, _MOST_FRAMES, _MOST_SAFE_RATE = 5, 100, 0.2
_CSS = """
.lead { font-size: 1.25rem; color: inherit; }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(14rem, 1fr)); gap: 1.2rem; }
.cards img { width: 100%; image-rendering: pixelated; }
.cards p { font-size: .85rem; overflow-wrap: anywhere; }
code { font-size: .75rem; user-select: all; overflow-wrap: anywhere; }
"""


@dataclass
class Findings:
    """One episode on each random level, and what a probe makes of them."""

    levels: Levels
    returns: np.ndarray
    failed: np.ndarray
    # The ranges or level metrics that vary, by name.
    columns: dict[str, np.ndarray]
    rate: tuple[float, float, float] | None = None
    importance: dict[str, float] = field(default_factory=dict)
    safe_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    # The episodes within those ranges that had no part in choosing them.
    safe_failures: np.ndarray = field(default_factory=lambda: np.empty(0))
    shown: list[Failure] = field(default_factory=list)

    @property
    def maps_failures(self) -> bool:
        """Whether the map is of failures, and not of returns."""
        fewest = min((self.failed == 1).sum(), (self.failed == 0).sum())
        return bool(fewest >= _FEWEST_MAPPED or (fewest and not self.returns.var()))

    @property
    def scores(self) -> np.ndarray:
        return self.failed if self.maps_failures else self.returns


def claim_folder(name: str) -> Path:
    """The folder to write, unless that would lose anything but an earlier probe."""
    folder = expand(name)
    page = folder / "index.html"
    if not (page.is_file() and _MARK.encode() in page.read_bytes()):
        for path in filter(Path.exists, (folder / one for one in (*_FILES, *_FOLDERS))):
            raise UserError(f"{path} is not from a probe and would be lost; give another --out.")
    return make_folder(folder, "--out")


def headline(subject: Subject, found: Findings) -> str:
    """The result in one sentence."""
    kind = "given" if subject.options.levels else "random"
    if kind == "random" and subject.domain.has("solvable"):
        kind = "random solvable"
    levels = f"{len(found.levels):,} {kind} levels"
    if found.rate is None:
        low, middle = np.percentile(found.returns, [5, 50])
        return f"On {levels} the median return is {middle:.4g}, and 5% are below {low:.4g}."
    return f"It fails on {_percent(found.rate)} of {levels}."


def _percent(rate: tuple[float, float, float]) -> str:
    return "{:.3g}% (95% interval {:.3g}% to {:.3g}%)".format(*(100 * one for one in rate))


def write_page(folder: Path, subject: Subject, found: Findings) -> Path:
    """Write all the files, in place of an earlier probe's. Returns the page's path."""
    who = subject.run.path.name if subject.run else "the policy"
    title = f"Where {who} fails on {subject.trial.name}"
    head = f'<meta charset="utf-8">{_MARK}<meta name="viewport" content="width=device-width">'
    start = f'<!doctype html><html lang="en"><head>{head}<title>{escape(title)}</title>'
    write_text(folder / "index.html", start)  # so that a probe that is stopped can be run again
    for name in _FOLDERS:
        for path in (folder / name).glob("[0-9]*.*"):
            path.unlink()
    (folder / "levels").mkdir(exist_ok=True)
    _write_numbers(folder, found)
    body = [
        f"{start}<style>{CSS}{_CSS}</style></head><body><h1>{escape(title)}</h1>",
        f'<p class="lead">{escape(headline(subject, found))}</p>',
        f"<p>{escape(_terms(subject, found))}</p>",
        _map_section(folder, found),
        _failure_section(folder, subject, found),
        "</body></html>\n",
    ]
    write_text(folder / "index.html", "\n".join(body))
    return folder / "index.html"


def _terms(subject: Subject, found: Findings) -> str:
    options = subject.options
    rule = "A failure is an episode that does not pass the environment's success test."
    if options.fail_below is not None:
        rule = f"A failure is a return below {options.fail_below:g}."
    elif not subject.is_judged:
        rule = "There is no success test, so this shows the lowest returns. --fail_below sets one."
    actions = "the likeliest" if options.deterministic else "sampled"
    return f"{rule} Actions are {actions}, and the mean return is {found.returns.mean():.4g}."


def _write_numbers(folder: Path, found: Findings) -> None:
    table = np.column_stack([*found.columns.values(), found.returns, found.failed])
    header = [*map(as_text_cell, found.columns), "return", "failed"]
    write_text(folder / "episodes.csv", csv_text([header, *table.tolist()]))
    summary = {
        "format_version": FORMAT_VERSION,
        "episodes": len(found.levels),
        "failure_rate": found.rate,
        "mean_return": float(found.returns.mean()),
        "importance": found.importance,
        "safe_ranges": found.safe_ranges,
    }
    write_text(folder / "summary.json", json.dumps(summary, indent=2) + "\n")


def _map_section(folder: Path, found: Findings) -> str:
    (folder / "map.png").unlink(missing_ok=True)
    if not found.columns:
        return "<h2>The map</h2><p>These levels have no ranges or metrics to map.</p>"
    label = "Failure rate" if found.maps_failures else "Return"
    ordered = {name: found.columns[name] for name in found.importance}
    with atomic_write(folder / "map.png") as file:
        file.write(maps.picture(ordered, found.scores, label, found.maps_failures))
    rows: list[list[Cell]] = []
    for name, share in found.importance.items():
        played, safe = (ordered[name].min(), ordered[name].max()), found.safe_ranges.get(name)
        spans = ["{:.3g} to {:.3g}".format(*one) if one else "" for one in (played, safe)]
        rows.append([name, f"{share:.1%}", spans[0], "all" if safe == played else spans[1]])
    header = ["Range or metric", f"Share of the {label.lower()}'s variance", "Played", "Safe"]
    text = "The first row matters most."
    if len(found.safe_failures):
        text += (
            f" With all in their safe ranges at once, it fails on "
            f"{_percent(maps.rate_with_interval(found.safe_failures))} of "
            f"{len(found.safe_failures):,} levels that had no part in choosing those ranges."
        )
        if found.safe_failures.mean() > _MOST_SAFE_RATE:
            header[-1] = "Least unsafe"
            text = text.replace("With all in their safe", "No part is safe. With all in these")
    table = Table("map", "", "", header, rows).as_html()
    image = '<img alt="The map" src="map.png">'
    return f"<h2>The map</h2><p>{escape(text)}</p><div>{table}</div>{image}"


def _failure_section(folder: Path, subject: Subject, found: Findings) -> str:
    title = "Failures" if subject.is_judged else "The lowest returns"
    text = f"Each was played {EPISODES} more times, and they are chosen to be unlike each other."
    if not found.shown:
        text = f"No level was found that fails in half of {EPISODES} fresh episodes."
    if not subject.options.num_failures:
        return ""
    width = len(str(len(found.shown)))
    cards = [_card(folder, subject, one, f"{k:0{width}}") for k, one in enumerate(found.shown, 1)]
    return f'<h2>{title}</h2><p>{text}</p><div class="cards">{"".join(cards)}</div>'


def _card(folder: Path, subject: Subject, failure: Failure, name: str) -> str:
    domain, file = subject.domain, folder / "levels" / f"{name}.txt"
    write_text(file, domain.to_text(failure.level).rstrip("\n") + "\n")
    lines = [f"Its mean return is {failure.mean_return:.4g}."]
    if failure.failed is not None:
        lines = [f"It failed {failure.failed} of {EPISODES}. {lines[0]}"]
        lines[0] += (
            f" It can be won: {failure.can_be_won}."
            if failure.can_be_won
            else " Nothing here shows that it can be won."
        )
    if failure.was_searched:
        lines[0] += " Edits led to it."
    lines.append(_values(subject, failure.level))
    if failure.shrunk is not None:
        (folder / "shrunk").mkdir(exist_ok=True)
        write_text(
            folder / "shrunk" / file.name, domain.to_text(failure.shrunk).rstrip("\n") + "\n"
        )
        changes = _values(subject, failure.shrunk, only_unusual=True)
        lines.append(f"It still fails with {changes}{changes and ' and '}all else nominal.")
    picture = (
        f'<img alt="Level {name}" src="gifs/{name}.gif">'
        if _film(folder / "gifs" / f"{name}.gif", subject, failure)
        else ""
    )
    link = f'<p><a href="levels/{name}.txt">levels/{name}.txt</a></p>'
    text = "".join(f"<p>{escape(one)}</p>" for one in lines)
    command = f"<summary>Replay</summary><code>{escape(_replay(subject, file))}</code>"
    return f"<section>{picture}{link}{text}<details>{command}</details></section>"


def _values(subject: Subject, level: np.ndarray, only_unusual: bool = False) -> str:
    domain = subject.domain
    values = {
        n.removeprefix("level_"): one.item() for n, one in domain.metrics(level[None]).items()
    }
    if isinstance(domain, BoxDomain) and domain.names:
        nominal = domain.cube.values(domain.cube.nominal)
        values = dict(zip(domain.names, level.tolist(), strict=False))
        values = domain.parameters_of(level) if isinstance(domain, RangeDomain) else values
        values = {
            n: x
            for (n, x), a, b in zip(values.items(), level, nominal, strict=False)
            if a != b or not only_unusual
        }
    return ", ".join(
        f"{n} {x:.3g}" if isinstance(x, float) else f"{n} {x}" for n, x in values.items()
    )


def _film(path: Path, subject: Subject, failure: Failure) -> bool:
    """An episode that fails, if one of a few does. Returns whether the environment can draw."""
    domain, level = subject.domain, failure.level[None]
    if not domain.has("picture"):
        return False
    for seed in range(EPISODES):
        with closing(domain.make_env(1)) as env:
            played = play_levels(subject.network, env, level, _actions(subject, seed))
        if subject.failures_among(played.returns[:, 0], played.reported[:, 0])[0] != 0:
            break
    frames, stride = Film(), -(-min(played.steps, MAX_STEPS) // _MOST_FRAMES)
    # A domain may have pictures of levels, but none of play.
    with closing(domain.make_env(1)) as env, suppress(UserError):
        watched = Watch(env, frames.append, stride)
        play_levels(subject.network, watched, level, _actions(subject, seed), 1, MAX_STEPS)
    save_gif(path, frames or [domain.picture(level[0])], min(domain.frames_per_second / stride, 25))
    return True


def _actions(subject: Subject, seed: int) -> np.random.Generator | None:
    return None if subject.options.deterministic else np.random.default_rng(seed)


def _replay(subject: Subject, file: Path) -> str:
    options = subject.options
    names = {"level_ranges", "env_kwargs", "deterministic", "model_tar", "plugin"}
    flags = masked(options.model_dump(include=names, exclude_defaults=True))
    if subject.run and not options.env_name:
        is_shipped = subject.run.path.name.startswith("pretrained-")
        run = (
            subject.run.path.name.replace("pretrained-", PRETRAINED)
            if is_shipped
            else subject.run.path
        )
        flags |= {"levels": file.absolute(), "record_video": subject.domain.has("picture")}
        return command_line(["eval", str(run)], flags, {})
    flags |= options.model_dump(include={"fail_below"}, exclude_defaults=True)
    flags |= {"levels": str(file.absolute()), "num_episodes": EPISODES, "out": "replay"}
    keywords = ", ".join(f"{name}={value!r}" for name, value in flags.items())
    policy = repr(str(subject.run.path)) if subject.run else "policy"
    return f"uedlab.probe({policy}, {subject.trial.name!r}, {keywords})"
