"""Levels as files that `--levels` reads, and as one picture."""

from collections.abc import Sequence
from pathlib import Path

from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.util.files import atomic_write, write_text
from uedlab.util.images import captioned, image_grid

_MOST_PICTURED = 100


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
