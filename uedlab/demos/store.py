"""Our own dataset folder: one file for each episode, so that a crash can lose no finished one."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from uedlab.compat.migrations import with_friction_rule
from uedlab.demos.episodes import Demonstration, Description, Episodes, damage_explained
from uedlab.demos.spaces import from_json
from uedlab.runs.folder import require_known_version
from uedlab.util.errors import UserError
from uedlab.util.files import atomic_write, write_text
from uedlab.util.readers import read_text

FORMAT_VERSION = 1
HEADER = "dataset.json"
_INDEX = "index.npy"
_PER_STEP = ("actions", "rewards", "terminations", "truncations")
_MAX_HEADER_BYTES = 64 * 2**20


class Store(Episodes):
    format = "uedlab"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        with damage_explained(str(path / HEADER)):
            header = json.loads(read_text(path / HEADER, _MAX_HEADER_BYTES))
            require_known_version(header["format_version"], FORMAT_VERSION, path / HEADER)
            seen, acted = (from_json(header[f"{of}_space"]) for of in ("observation", "action"))
            environment = with_friction_rule(header["environment"])
            self.description = Description(seen, acted, environment, header["minari"])
            # How the episodes were played, if `collect` made them.
            self.recipe: dict[str, Any] = header["recipe"]
        names = {file.name for file in (path / "episodes").glob("[0-9]*.npz")}
        self._count = len(names)
        for index in range(max(self._count, len(self._indexed))):
            if self._file(index).name not in names:
                raise UserError(f"{self._file(index)} is missing.")

    @classmethod
    def create(
        cls, path: Path, description: Description, recipe: Mapping[str, Any] | None = None
    ) -> "Store":
        header = {"format_version": FORMAT_VERSION, "recipe": recipe or {}} | description.as_json()
        path.mkdir(exist_ok=True)
        write_text(path / HEADER, json.dumps(header, indent=1) + "\n")
        return cls(path)

    def __len__(self) -> int:
        return self._count

    def _file(self, index: int) -> Path:
        return self.path / "episodes" / f"{index:07d}.npz"

    def append(self, episode: Demonstration, attempt: int | None = None) -> None:
        episode.checked()
        arrays = {name: getattr(episode, name) for name in _PER_STEP}
        arrays |= {f"observations/{name}": rows for name, rows in episode.observations.items()}
        arrays |= {f"extras/{name}": rows for name, rows in episode.extras.items()}
        arrays |= {name: getattr(episode, name) for name in ("seed", "level", "frames")}
        arrays["attempt"] = attempt
        (path := self._file(self._count)).parent.mkdir(exist_ok=True)
        with atomic_write(path) as file:
            present = {name: rows for name, rows in arrays.items() if rows is not None}
            np.savez_compressed(file, **present)
        self._count += 1
        vars(self).pop("totals", None)

    def read(self, index: int) -> Demonstration:
        with self._file(index).open("rb") as raw, np.load(raw, allow_pickle=False) as file:
            names = self.description.observation_space
            return Demonstration(
                {name: file[f"observations/{name}"] for name in names},
                *(file[name] for name in _PER_STEP),  # type: ignore[misc]
                seed=int(file["seed"]) if "seed" in file else None,
                level=file.get("level"),
                frames=file.get("frames"),
                extras={
                    name.removeprefix("extras/"): file[name]
                    for name in file
                    if name.startswith("extras/")
                },
            )

    def _part(self, index: int, name: str) -> np.ndarray:
        with damage_explained(str(path := self._file(index))), path.open("rb") as raw:
            return np.load(raw, allow_pickle=False)[name]

    def attempt_of(self, index: int) -> int:
        """The number of the attempt that gave this episode."""
        return int(self._part(index, "attempt"))

    @property
    def attempts(self) -> int:
        """How many were played up to the last episode, that one included."""
        return self.attempt_of(self._count - 1) + 1 if self._count else 0

    @cached_property
    def _indexed(self) -> np.ndarray:
        path = self.path / _INDEX
        if not path.exists():
            return np.empty((0, 2))
        with damage_explained(str(path)):
            return np.load(path, allow_pickle=False).reshape(-1, 2)

    @cached_property
    def totals(self) -> np.ndarray:
        newer = (self._part(index, "rewards") for index in range(len(self._indexed), self._count))
        rows = [(rewards.sum(dtype=np.float64), len(rewards)) for rewards in newer]
        return np.concatenate([self._indexed, np.reshape(rows, (-1, 2))])

    def collate(self) -> None:
        """Write the index, so that readers need not open each episode."""
        with atomic_write(self.path / _INDEX) as file:
            np.save(file, self.totals)


def write(source: Episodes, path: Path) -> None:
    store = Store.create(path, source.description)
    for episode in source:
        store.append(episode)
    store.collate()
