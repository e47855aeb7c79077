"""The npz file of IL-Datasets (Gavenski et al., 2024). Arrays are mapped, never loaded whole."""

import shutil
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from uedlab.demos.episodes import Episodes
from uedlab.demos.formats.steps import COLUMNS, SEED, StepRows
from uedlab.util.errors import UserError

# Optional: one for each episode.
_SEEDS = "episode_seeds"
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip member; it ends in two lengths


class NpzEpisodes(StepRows):
    format = "npz"

    def __init__(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            missing = [name for name in COLUMNS if f"{name}.npy" not in archive.namelist()]
            if missing:
                raise UserError(f"{path} has no array {' or '.join(missing)}.")
            arrays = {name: _mapped(path, archive, f"{name}.npy") for name in COLUMNS}
            has_seeds = f"{_SEEDS}.npy" in archive.namelist()
            self._seeds = _mapped(path, archive, f"{_SEEDS}.npy") if has_seeds else None
        steps = len(arrays["obs"])
        actions = arrays["actions"]
        starts = arrays["episode_starts"]
        if not steps or len(actions) % steps or starts.size % steps:
            raise UserError(
                f"{path}: {steps} obs do not fit {len(actions)} actions and {starts.size} starts."
            )
        # Its own collator flattens k-dimensional actions, and repeats each start k times.
        self._arrays = arrays | {
            "actions": actions if len(actions) == steps else actions.reshape(steps, -1)
        }
        if len(arrays["rewards"]) != steps:
            raise UserError(f"{path}: {steps} obs do not fit {len(arrays['rewards'])} rewards.")
        starts = starts.reshape(steps, -1)[:, 0]
        super().__init__(str(path), path.parent, starts, arrays["rewards"].ravel())

    def columns(self, index: int, rows: slice) -> Mapping[str, Any]:
        seed = None if self._seeds is None else self._seeds[index]
        return {SEED: [seed], **{name: self._arrays[name][rows] for name in COLUMNS[:3]}}


def _mapped(path: Path, archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """A compressed array is first unpacked to a temporary file."""
    member = archive.getinfo(name)
    file: IO[bytes]
    with path.open("rb") if member.compress_type == zipfile.ZIP_STORED else TemporaryFile() as file:
        if member.compress_type == zipfile.ZIP_STORED:
            file.seek(member.header_offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
        else:
            with archive.open(member) as packed:
                shutil.copyfileobj(packed, file)
            file.seek(0)
        is_first = npy.read_magic(file) == (1, 0)
        shape, by_column, dtype = (
            npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        )(file)
        if dtype.hasobject:
            raise UserError(f"{path}: {name} holds pickled objects; it was not loaded.")
        if dtype.itemsize * np.prod(shape, dtype=float) > member.file_size:
            raise ValueError(f"{name} is cut short")
        order: Any = "F" if by_column else "C"
        return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, order))


def write(source: Episodes, path: Path) -> None:
    """An observation's parts are flattened and joined, in the order of its space."""
    with TemporaryDirectory(dir=path.parent) as folder:
        files = {name: Path(folder) / f"{name}.npy" for name in (*COLUMNS, "episode_returns")}
        np.save(files["episode_returns"], source.returns.squeeze())
        steps = int(source.lengths.sum())
        seeds = []
        for index, episode in enumerate(source):
            seeds.append(episode.seed)
            count = len(episode)
            actions = episode.actions
            parts = [rows[:count].reshape(count, -1) for rows in episode.observations.values()]
            columns = (
                np.concatenate(parts, axis=1, dtype=np.float64),
                actions.reshape(count, -1).astype(np.float64)
                if actions.dtype.kind == "f"
                else actions,
                episode.rewards.astype(np.float64),
                (np.arange(count) == 0).astype(np.float64),
            )
            for name, rows in zip(COLUMNS, columns, strict=True):
                with files[name].open("ab") as file:
                    if index == 0:
                        header = {"descr": rows.dtype.str, "fortran_order": False}
                        npy.write_array_header_1_0(
                            file, header | {"shape": (steps, *rows.shape[1:])}
                        )
                    file.write(rows.tobytes())
        if None not in seeds:
            files[_SEEDS] = Path(folder) / f"{_SEEDS}.npy"
            np.save(files[_SEEDS], np.array(seeds, np.uint64))
        with zipfile.ZipFile(path, "w") as archive:
            for member in files.values():
                archive.write(member, member.name)
