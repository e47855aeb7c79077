"""Levels on disk: as files that `--levels` reads, and as snapshots of a buffer's top ones."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.runs.folder import RunFolder, require_known_version
from uedlab.runs.written import ANY_REDO, newest, remove_from_run, write_in_run
from uedlab.samplers.base import StoredLevel
from uedlab.util.errors import UserError
from uedlab.util.files import atomic_write, write_text
from uedlab.util.images import captioned, image_grid
from uedlab.util.readers import read_text

_MOST_PICTURED = 100
FORMAT_VERSION = 1
COUNT = 4
_LAST = "last"
_MAX_SIDE = 320


def save_levels(folder: Path, domain: Domain, levels: Levels, captions: Sequence[str]) -> list[str]:
    """Writes `levels/<rank>.txt` and `levels.png`. Returns the files' names."""
    (folder / "levels").mkdir(parents=True, exist_ok=True)
    names = [f"{rank:0{len(str(len(levels)))}}.txt" for rank in range(1, len(levels) + 1)]
    for name, level in zip(names, levels, strict=True):
        write_text(folder / "levels" / name, domain.to_text(level) + "\n")
    if domain.has("picture"):
        pictures = map(domain.picture, levels[:_MOST_PICTURED])
        with atomic_write(folder / "levels.png") as file:
            image_grid([*map(captioned, pictures, captions)]).save(file, "PNG")
    return names


class TopLevel(NamedTuple):
    """One of a snapshot's levels."""

    text: str
    score: float
    plays: int | None
    success_rate: float | None
    # (height, width, 3) uint8, if the domain has pictures.
    picture: np.ndarray | None


def play_record(plays: int | None, success_rate: float | None) -> str:
    """A level's plays and success rate in a few words, as far as they are known."""
    played = "" if plays is None else f"{plays:,} play{'s' * (plays != 1)}"
    return played if success_rate is None else f"{played}, {success_rate:.0%} solved"


def is_snapshot_due(cycles: int) -> bool:
    """At 1, 2, 3, 4, 6, 8, 12 and so on, so that any length of run has one near its middle."""
    return cycles // (cycles & -cycles) in (1, 3)


def save_snapshot(run: RunFolder, domain: Domain, top: list[StoredLevel], cycles: int) -> None:
    """One that is not due is the run's last, which a longer run replaces."""
    name = str(cycles) if is_snapshot_due(cycles) else _LAST
    for rank, entry in enumerate(top if domain.has("picture") else (), 1):
        image = Image.fromarray(domain.picture(entry.level))
        image.thumbnail((_MAX_SIDE, _MAX_SIDE))
        png = io.BytesIO()
        image.save(png, "PNG", compress_level=1)
        write_in_run(run.path, run.top_levels / f"{name}-{rank}.png", png.getvalue())
    levels = [
        [domain.to_text(entry.level), entry.score, entry.plays, entry.success_rate] for entry in top
    ]
    record = {"format_version": FORMAT_VERSION, "cycles": cycles, "levels": levels}
    write_in_run(run.path, run.top_levels / f"{name}.json", f"{json.dumps(record)}\n".encode())


def _snapshot_files(run: RunFolder) -> Iterator[tuple[str, Path]]:
    """Each file with a name that `save_snapshot` gives, after its snapshot's name."""
    for path in run.top_levels.glob("*"):
        match = re.fullmatch(rf"([1-9]\d*|{_LAST})(-[1-{COUNT}])?{ANY_REDO}\.(png|json)", path.name)
        if match and (match[1] == _LAST or is_snapshot_due(int(match[1]))):
            yield match[1], path


def drop_snapshots_after(run: RunFolder, cycles: int) -> None:
    """Remove those that a run which resumes at this cycle will write again."""
    for name, path in _snapshot_files(run):
        if name == _LAST or int(name) > cycles:
            remove_from_run(run.path, path)


def read_snapshots(
    run: RunFolder, shares: Sequence[float] = (0.1, 0.5, 1)
) -> dict[int, list[TopLevel]]:
    """Those nearest these shares of the run, by cycle: by default early, middle and late."""
    paths = {run.top_levels / f"{name}.json" for name, _ in _snapshot_files(run)}
    records = dict(_record(path) for path in sorted(paths) if newest(path).is_file())
    wanted = (max(records) * share for share in shares) if records else ()
    chosen = [min(records, key=lambda cycles: abs(cycles - aim)) for aim in wanted]
    return {cycles: _with_pictures(*records[cycles]) for cycles in chosen}


def _record(path: Path) -> tuple[int, tuple[Path, list[TopLevel]]]:
    try:
        record = json.loads(read_text(newest(path)))
        version = record["format_version"]
        cycles = int(record["cycles"])
        levels = [TopLevel._make([*level, None]) for level in record["levels"]]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged.") from None
    require_known_version(version, FORMAT_VERSION, path)
    return cycles, (path, levels)


def _with_pictures(path: Path, levels: list[TopLevel]) -> list[TopLevel]:
    files = (newest(path.with_name(f"{path.stem}-{rank + 1}.png")) for rank in range(len(levels)))
    return [
        level._replace(picture=np.asarray(Image.open(file))) if file.is_file() else level
        for level, file in zip(levels, files, strict=True)
    ]
