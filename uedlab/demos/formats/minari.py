"""Minari datasets, through Minari's own storage classes."""

import json
import os
import re
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.demos.environment import spec_for
from uedlab.demos.episodes import Demonstration, Description, Episodes
from uedlab.demos.spaces import from_json, to_json
from uedlab.envs.conversion import as_array_space
from uedlab.envs.nesting import flattened, nested
from uedlab.models.inputs import Utf8, text_of
from uedlab.util.credentials import stowed
from uedlab.util.errors import UserError, needs_extra, warn
from uedlab.util.files import expand, write_text

PREFIX = "minari:"
HEADER = "metadata.json"
# What a new dataset works out for itself.
_DERIVED = ("total_episodes", "total_steps", "dataset_size", "dataset_id", "minari_version",
            "data_format", "jpeg_encoding", "uedlab")  # fmt: skip
_MAX_ATTRIBUTE_BYTES = 60_000


def root() -> Path:
    return expand(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"))


def _minari() -> Any:
    with needs_extra("a Minari dataset", "'minari[hdf5]'"):
        import h5py  # noqa: F401
        import minari.dataset.minari_storage
        import minari.serialization
    return minari


class MinariEpisodes(Episodes):
    format = "minari"

    def __init__(self, data: Path) -> None:
        self.name = str(data)
        kind = _minari().dataset.minari_storage.MinariStorage
        metadata = kind.read_raw_metadata(data)
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise UserError(
                f"{data} lists no spaces, and Minari would run its env_spec to find them."
            )
        self._storage = kind.read(data)
        self._count = int(metadata["total_episodes"])
        leaves = flattened(self._storage.observation_space)
        seen = spaces.Dict([(name, as_array_space(part)) for name, part in leaves.items()])
        spec = json.loads(metadata.get("env_spec") or "{}")
        ours = metadata.get("uedlab", {})
        self.description = Description(
            from_json(ours["observation_space"]) if ours else seen,
            as_array_space(self._storage.action_space),
            ours.get("environment", {"env_name": spec["id"]} if spec else {}),
            {name: value for name, value in metadata.items() if name not in _DERIVED},
        )

    def __len__(self) -> int:
        return self._count

    def read(self, index: int) -> Demonstration:
        [found] = self._storage.get_episodes([index])
        [about] = self._storage.get_episode_metadata([index])
        leaves = flattened(found["observations"], self._storage.observation_space)
        observations = {
            name: np.stack([*map(part.encode, leaves[name])])
            if isinstance(part, Utf8)
            else leaves[name]
            for name, part in self.description.observation_space.items()
        }
        others = {"infos": found.get("infos") or {}, "options": about.get("options") or {}}
        extras = {name: _plain(value) for name, value in flattened(others).items()}
        return Demonstration(
            observations,
            *(found[name] for name in ("actions", "rewards", "terminations", "truncations")),  # type: ignore[misc]
            seed=about.get("seed"),
            level=extras.pop("options/uedlab_level", extras.pop("infos/uedlab_level", None)),
            frames=extras.pop("infos/uedlab_frames", None),
            extras=extras,
        )


def _plain(value: Any) -> np.ndarray:
    """Text comes as objects, which only pickle could store."""
    array = np.asarray(value)
    if array.dtype.hasobject:
        texts = [text.decode() if isinstance(text, bytes) else str(text) for text in array.flat]
        return np.reshape(texts, array.shape)
    return array


def write(source: Episodes, path: Path) -> None:
    minari = _minari()
    described = source.description
    metadata = dict(described.minari)
    characters = set(string.printable)
    texts = [name for name, part in described.observation_space.items() if isinstance(part, Utf8)]
    for episode in source if texts else ():
        characters.update(*(text_of(row) for name in texts for row in episode.observations[name]))
    parts = dict(described.observation_space.items())
    for name in texts:
        parts[name] = spaces.Text(
            spaces.flatdim(parts[name]), min_length=0, charset="".join(sorted(characters))
        )
    seen, acted = (
        minari.serialization.deserialize_space(metadata.pop(name)) if name in metadata else own
        for name, own in (
            ("observation_space", nested(parts, of_spaces=True)),
            ("action_space", described.action_space),
        )
    )
    path.mkdir()
    storage = minari.dataset.minari_storage.MinariStorage.new(
        path / "data", seen, acted, jpeg_encoding=False
    )
    storage.update_episodes(
        minari.data_collector.EpisodeBuffer(**fields) for fields in _buffers(source, texts)
    )
    ours = {
        "environment": stowed(described.environment),
        "observation_space": to_json(described.observation_space),
    }
    if described.environment and not metadata.get("env_spec"):
        spec = not texts and spec_for(described.environment)
        if spec:
            metadata["env_spec"] = spec
        else:
            warn(
                f"no Gymnasium spec gives {described.environment['env_name']} as it was played, so "
                "Minari's recover_environment will not work. uedlab still knows the environment."
            )
    _add(path, stowed(metadata) | {"minari_version": minari.__version__, "uedlab": ours})


def _buffers(source: Episodes, texts: list[str]) -> Iterator[dict[str, Any]]:
    for episode in source:
        extras: dict[str, Any] = {
            name: value.tolist() if value.dtype.kind == "U" else value
            for name, value in episode.extras.items()
        }
        if episode.level is not None:
            small = episode.level.nbytes < _MAX_ATTRIBUTE_BYTES
            extras[f"{'options' if small else 'infos'}/uedlab_level"] = episode.level
        if episode.frames is not None:
            extras["infos/uedlab_frames"] = episode.frames
        observations: dict[str, Any] = dict(episode.observations)
        if episode.num_observations == len(episode):
            observations = {k: np.concatenate([v, v[-1:]]) for k, v in observations.items()}
            episode.truncations[-1] = True
        observations |= {name: [*map(text_of, observations[name])] for name in texts}
        yield {
            "observations": nested(observations),
            **{
                name: getattr(episode, name)
                for name in ("actions", "rewards", "terminations", "truncations", "seed")
            },
            "infos": {},
            **(nested(extras) if extras else {}),
        }


def name_after(draft: Path, path: Path) -> None:
    """Its id is its place under Minari's root, or else its folder's name."""
    name = path.relative_to(root()).as_posix() if path.is_relative_to(root()) else path.name
    if not re.search(r"-v\d+$", name):
        if path.is_relative_to(root()):
            raise UserError(f"a Minari id ends in a version, such as {name}-v0.")
        name += "-v0"
    _add(draft, {"dataset_id": re.sub(r"[^-\w/]", "_", name)})


def _add(path: Path, metadata: dict[str, Any]) -> None:
    file = path / "data" / HEADER
    write_text(file, json.dumps(json.loads(file.read_text()) | metadata))
