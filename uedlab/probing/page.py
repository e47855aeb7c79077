"""A probe's page, and the files behind it."""

import json
import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from html import escape
from pathlib import Path

import numpy as np

from uedlab.algos.play_levels import play_levels
from uedlab.envs.boxes import BoxDomain
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.wrappers import Watch
from uedlab.evaluation.trials import level_files
from uedlab.evaluation.watching import MAX_STEPS
from uedlab.probing import ProbeSettings, maps
from uedlab.probing.clock import Clock, OutOfTime, Timed
from uedlab.probing.failures import EPISODES, Failure
from uedlab.probing.findings import Findings
from uedlab.probing.subject import Subject
from uedlab.probing.winning import NOT_SHOWN
from uedlab.reports.command import CSS
from uedlab.reports.output import PAGE, OutputFolder
from uedlab.reports.tables import Cell, Table
from uedlab.reports.wording import counted, number, percent
from uedlab.runs.folder import PRETRAINED
from uedlab.runs.logs import as_text_cell, csv_text
from uedlab.training.final_outputs import command_line
from uedlab.util.credentials import stowed
from uedlab.util.errors import UserError
from uedlab.util.files import expand, is_used
from uedlab.util.images import Film, save_gif

FORMAT_VERSION = 1
# Each failure's files: their folders and suffixes.
_OF_A_FAILURE = {"levels": "txt", "shrunk": "txt", "gifs": "gif"}
_MOST_FAILURES = 100
_MOST_FRAMES = 100
# Without a success test, the headline gives the mean of this share of the returns.
_WORST_SHARE = 0.05
# Content by a file's name within the folder.
_Files = dict[str, str | bytes]
_CSS = """
.lead { font-size: 1.25rem; color: inherit; }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(14rem, 1fr)); gap: 1.2rem; }
.cards img { width: 100%; image-rendering: pixelated; }
.cards p { font-size: .85rem; overflow-wrap: anywhere; }
code { font-size: .75rem; user-select: all; overflow-wrap: anywhere; }
"""


def output_folder(options: ProbeSettings) -> OutputFolder:
    """`--out`, unless writing there would lose an input or anything that no probe wrote."""
    folder = OutputFolder(options.out, "probe", _file_names(_MOST_FAILURES))
    inputs = level_files(expand(options.levels)) if options.levels else []
    folder.check(_file_names(options.num_failures), inputs)
    for path in (folder.path / name for name in _OF_A_FAILURE):
        # Failures must not turn up among a user's own levels either.
        is_input = options.levels and expand(options.levels).resolve() == path.resolve()
        if is_input or (is_used(path) and not folder.was_written):
            raise UserError(
                f"{path} holds your files, and a probe writes there; give another --out."
            )
    return folder


def _file_names(num_failures: int) -> list[str]:
    """All that a probe may write. Failures are numbered with as many digits as the last needs."""
    names = [PAGE, "map.png", "episodes.csv", "summary.json"]
    widths = range(1, len(str(num_failures)) + 1)
    stems = {f"{rank:0{width}}" for rank in range(1, num_failures + 1) for width in widths}
    for subfolder, suffix in _OF_A_FAILURE.items():
        names += [f"{subfolder}/{stem}.{suffix}" for stem in sorted(stems)]
    return names


def headline(subject: Subject, found: Findings) -> str:
    """The result in one sentence, and in one more if the episodes were fewer than planned."""
    count = len(found.levels)
    if subject.options.levels:
        played = f"{counted(count, 'episode')} on the given levels"
    else:
        kind = "random solvable" if subject.domain.has("solvable") else "random"
        played = counted(count, f"{kind} level")
    if found.rate is None:
        worst = np.sort(found.returns)[: math.ceil(_WORST_SHARE * count)]
        lowest = "lowest is" if len(worst) == 1 else f"lowest {len(worst):,} have a mean of"
        sentence = (
            f"Over {played}, the median return is {number(np.median(found.returns))}, and the "
            f"{lowest} {number(worst.mean())}."
        )
    else:
        rule = "an episode that does not pass the environment's success test"
        threshold = _threshold(subject)
        if threshold is not None:
            rule = f"a return below {number(threshold, 15)}"
        sentence = f"It fails on {_percent(found.rate)} of {played}, where a failure is {rule}."
    if count < found.planned:
        signal = subject.clock.stop.signal
        cause = f"{signal.name} stopped the probe" if signal else "The time ran out"
        sentence += f" {cause} short of {counted(found.planned, 'episode')}."
    return sentence


def _threshold(subject: Subject) -> float | None:
    """The return that decides, if the user named one: `--fail_below`, or `--solved_return`."""
    if subject.options.fail_below is not None:
        return subject.options.fail_below
    options = getattr(subject.domain, "options", None)
    return options.solved_return if isinstance(options, RangeSettings) else None


def _percent(rate: tuple[float, float, float]) -> str:
    return "{} (95% interval {} to {})".format(*map(percent, rate))


def write_page(folder: OutputFolder, subject: Subject, found: Findings) -> None:
    """Write all the files, in place of an earlier probe's."""
    who = subject.run.path.name if subject.run else "the policy"
    title = escape(f"Where {who} fails on {subject.trial.name}")
    head = f'<meta charset="utf-8">{folder.mark}<meta name="viewport" content="width=device-width">'
    files = _numbers(found)
    if found.picture:
        files["map.png"] = found.picture
    failures = _failure_section(folder.path, subject, found, files)
    files[PAGE] = "\n".join(
        [
            f'<!doctype html><html lang="en"><head>{head}<title>{title}</title>',
            f"<style>{CSS}{_CSS}</style></head><body><h1>{title}</h1>",
            f'<p class="lead">{escape(headline(subject, found))}</p>',
            f"<p>{escape(_terms(subject, found))}</p>",
            _map_section(found),
            failures,
            "</body></html>\n",
        ]
    )
    folder.write(files)


def _terms(subject: Subject, found: Findings) -> str:
    actions = "the likeliest" if subject.options.deterministic else "sampled"
    text = f"Actions are {actions}, and the mean return is {number(found.returns.mean())}."
    if not subject.is_judged:
        text += " There is no success test, so this shows the lowest returns."
        text += " --fail_below sets one."
    if subject.has_untried_ranges:
        text += " The time was too short to check that the environment follows each range."
    return text


def _numbers(found: Findings) -> _Files:
    table = np.column_stack([*found.columns.values(), found.returns, found.failed])
    header = [*map(as_text_cell, found.columns), "return", "failed"]
    summary = {
        "format_version": FORMAT_VERSION,
        "episodes": len(found.levels),
        "failure_rate": found.rate,
        "mean_return": float(found.returns.mean()),
        "importance": found.importance,
        "safe_ranges": found.safe_ranges,
    }
    return {
        "episodes.csv": csv_text([header, *table.tolist()]),
        "summary.json": json.dumps(summary, indent=2) + "\n",
    }


def _map_section(found: Findings) -> str:
    if not found.columns:
        return "<h2>The map</h2><p>No range or metric varies among these levels.</p>"
    box = found.box
    header = ["Range or metric", f"Share of the {found.measure.lower()}'s variance", "Played"]
    if box:
        header.append("Safe" if box.is_safe else "Fewest failures")
    rows: list[list[Cell]] = []
    for name, share in found.importance.items():
        played = found.columns[name].min(), found.columns[name].max()
        rows.append([name, f"{share:.1%}", _span(*played)])
        if box:
            rows[-1].append("all" if box.ranges[name] == played else _span(*box.ranges[name]))
    text = "The rows are in the order of their share."
    if found.rate and not found.safe_ranges:
        text += " No part of these levels was shown to be safe."
    if box:
        text += (
            " Within all ranges of the last column at once, it fails on "
            f"{_percent(maps.rate_with_interval(box.failures))} of "
            f"{counted(len(box.failures), 'level')} that had no part in choosing those ranges."
        )
    table = Table("map", "", "", header, rows).as_html()
    image = '<img alt="The map" src="map.png">'
    return f"<h2>The map</h2><p>{escape(text)}</p><div>{table}</div>{image}"


def _span(low: float, high: float) -> str:
    return f"{number(low)} to {number(high)}"


def _failure_section(folder: Path, subject: Subject, found: Findings, files: _Files) -> str:
    """It adds each failure's files to `files`."""
    if not subject.options.num_failures:
        return ""
    title = "Failures" if subject.is_judged else "The lowest returns"
    if not found.shown:
        text = f"No level was found that fails in half of {EPISODES} fresh episodes."
    elif found.shown[0].episodes == EPISODES:
        text = f"Each was played {EPISODES} more times. They are chosen to be unlike each other."
    else:
        text = "Each was played only once, since the probe ended before it could play them again."
    width = len(str(len(found.shown)))
    cards = [
        _card(folder, subject, failure, f"{rank:0{width}}", files)
        for rank, failure in enumerate(found.shown, 1)
    ]
    return f'<h2>{title}</h2><p>{text}</p><div class="cards">{"".join(cards)}</div>'


def _card(folder: Path, subject: Subject, failure: Failure, name: str, files: _Files) -> str:
    file = f"levels/{name}.txt"
    files[file] = _level_text(subject, failure.level)
    record = f"Its mean return is {number(failure.mean_return)}."
    if failure.failed is not None:
        record = f"It failed {failure.failed} of {failure.episodes}. {record}"
        if failure.can_be_won:
            record += f" It can be won: {failure.can_be_won}."
        else:
            record += f" {failure.doubt or NOT_SHOWN}"
    if failure.was_searched:
        record += " Edits led to it."
    lines = [record, _values(subject, failure.level)]
    if failure.shrunk is not None:
        files[f"shrunk/{name}.txt"] = _level_text(subject, failure.shrunk)
        changes = _values(subject, failure.shrunk, only_unusual=True)
        lines.append(f"It still fails with {changes}{changes and ' and '}all else nominal.")
    film = None
    with suppress(OutOfTime):
        film = _film(subject, failure)
    picture = ""
    if film:
        files[f"gifs/{name}.gif"] = film
        picture = f'<img alt="Level {name}" src="gifs/{name}.gif">'
    link = f'<p><a href="{file}">{file}</a></p>'
    text = "".join(f"<p>{escape(line)}</p>" for line in lines)
    replay = escape(_replay(subject, folder / file, can_draw=film is not None))
    command = f"<summary>Replay</summary><code>{replay}</code>"
    return f"<section>{picture}{link}{text}<details>{command}</details></section>"


def _level_text(subject: Subject, level: np.ndarray) -> str:
    return subject.domain.to_text(level).rstrip("\n") + "\n"


def _values(subject: Subject, level: np.ndarray, only_unusual: bool = False) -> str:
    domain = subject.domain
    if isinstance(domain, BoxDomain) and domain.names:
        values = domain.parameters_of(level)
        if only_unusual:
            # Only ranges of numbers were tried at their nominal values.
            nominal = domain.parameters_of(domain.cube.values(domain.cube.nominal))
            for name in np.array(domain.names)[domain.is_ordered | ~domain.cube.varies].tolist():
                if values[name] == nominal[name]:
                    del values[name]
    else:
        metrics = domain.metrics(level[None]).items()
        values = {name.removeprefix("level_"): column.item() for name, column in metrics}
    return ", ".join(
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in values.items()
    )


def _film(subject: Subject, failure: Failure) -> bytes | None:
    """A GIF of an episode that fails, if one of a few does. None if the env cannot draw."""
    domain = subject.domain
    level = failure.level[None]
    subject.clock.check()
    if not domain.has("picture"):
        return None
    for seed in range(EPISODES):
        with closing(subject.make_env(1)) as env:
            played = play_levels(subject.policy, env, level, _actions(subject, seed))
        if subject.failures_among(played.returns[:, 0], played.reported[:, 0])[0] != 0:
            break
    frames = Film()
    stride = math.ceil(min(played.steps, MAX_STEPS) / _MOST_FRAMES)
    # A domain may have pictures of levels, but none of play.
    with closing(domain.make_env(1)) as env, suppress(UserError):
        watched = Timed(Watch(env, frames.append, stride), subject.clock)
        play_levels(subject.policy, watched, level, _actions(subject, seed), 1, MAX_STEPS)
    rate = min(domain.frames_per_second / stride, 25)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "film.gif"
        save_gif(path, _in_time(frames or [domain.picture(level[0])], subject.clock), rate)
        return path.read_bytes()


def _in_time(frames: Iterable[np.ndarray], clock: Clock) -> Iterator[np.ndarray]:
    """Encoding a GIF takes seconds too."""
    for frame in frames:
        clock.check()
        yield frame


def _actions(subject: Subject, seed: int) -> np.random.Generator | None:
    return None if subject.options.deterministic else np.random.default_rng(seed)


def _replay(subject: Subject, file: Path, can_draw: bool) -> str:
    options = subject.options
    names = {"level_ranges", "env_kwargs", "deterministic", "model_tar", "plugin"}
    names.add("allow_idle_ranges")
    flags = stowed(options.model_dump(include=names, exclude_defaults=True))
    if subject.run and not options.env_name:
        is_shipped = subject.run.path.name.startswith("pretrained-")
        run = (
            subject.run.path.name.replace("pretrained-", PRETRAINED)
            if is_shipped
            else subject.run.path
        )
        flags |= {"levels": file.absolute(), "record_video": can_draw}
        return command_line(["eval", str(run)], flags, {})
    flags |= options.model_dump(include={"fail_below"}, exclude_defaults=True)
    flags |= {"levels": str(file.absolute()), "num_episodes": EPISODES, "out": "replay"}
    keywords = ", ".join(f"{name}={value!r}" for name, value in flags.items())
    policy = repr(str(subject.run.path)) if subject.run else "policy"
    return f"uedlab.probe({policy}, {subject.trial.name!r}, {keywords})"
