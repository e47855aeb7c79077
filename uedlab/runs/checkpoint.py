"""The checkpoint file: tensors and plain values only, so that loading one runs no code."""

import io
import math
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uedlab.compat.dcd_checkpoints import load_dcd_checkpoint
from uedlab.compat.migrations import upgrade_checkpoint
from uedlab.runs.folder import RunFolder, require_known_version
from uedlab.runs.identity import active_sections
from uedlab.util.credentials import masked
from uedlab.util.errors import UserError, unknown
from uedlab.util.files import atomic_write
from uedlab.util.sections import Settings

_TELLING_COLUMNS = ("steps", "total_episodes", "mean_agent_return", "agent_value_loss")
# `compat` brings earlier versions up to date.
FORMAT_VERSION = 5
_ARRAY = "__numpy__"


@dataclass(frozen=True)
class Origin:
    """It holds no name, place or time, so a repeated run gives the same checkpoint."""

    # Those that a resumed run cannot change.
    settings: dict[str, Any]
    # Some values of the last log row that a resumed run keeps.
    last_row: dict[str, float]

    @classmethod
    def of(cls, settings: Settings, last_row: Mapping[str, Any]) -> "Origin":
        fixed = {
            name: value
            for section in active_sections(settings)
            if "*" not in section.adjustable
            for name in section.model_fields
            if name not in section.adjustable
            and isinstance(value := settings.get(name), int | float | str | None)
        }
        cells = {name: last_row.get(name) for name in _TELLING_COLUMNS}
        return cls(
            masked(fixed), {k: float(v) for k, v in cells.items() if v is not None and v != ""}
        )

    def clash_with(self, settings: Mapping[str, Any]) -> str | None:
        """How it differs from a run's settings, if it does."""
        settings = masked(settings)
        clashes = [
            f"--{name} {value} where the run has {settings[name]}"
            for name, value in masked(self.settings).items()
            if settings.get(name, value) != value
        ]
        return f"it was trained with {', '.join(clashes[:3])}" if clashes else None


def agrees(row: Mapping[str, str], values: Mapping[str, float]) -> bool:
    """Whether a log row has these values, but for the rounding that a spreadsheet does."""
    return all(
        math.isclose(float(row[name]), value, rel_tol=1e-5, abs_tol=1e-6)
        for name, value in values.items()
        if row.get(name) and math.isfinite(value)
    )


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """An `Origin` under the key `origin` is stored beside the rest of the state."""
    rest = {name: value for name, value in state.items() if name != "origin"}
    content = {"format_version": FORMAT_VERSION, "runner_state_dict": _pack(rest)}
    if "origin" in state:
        content["origin"] = _pack(vars(state["origin"]))
    # Through memory, because torch reports a full disk as an unexplained RuntimeError.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic_write(path) as file:
        file.write(buffer.getbuffer())


def load_from_run(folder: RunFolder, stem: str) -> dict[str, Any]:
    """A checkpoint of a run of ours, or the weights, optimisers and counters in one of dcd's."""
    path = folder.checkpoint(stem)
    if not folder.is_from_dcd:
        state, origin = load_with_origin(path)
        if origin and (clash := origin.clash_with(folder.settings(needed=()))):
            raise UserError(
                f"the checkpoint {path} comes from another run than {folder.meta_file.name}: "
                f"{clash}. Put it back in its own run's folder."
            )
        return state
    _require_file(path)
    return load_dcd_checkpoint(path, folder.settings(needed=()))


def _require_file(path: Path) -> None:
    if not path.is_file():
        others = [other.name for other in sorted(path.parent.glob("*.tar"))]
        hint = f" {unknown('checkpoint', path.name, others)}" if others else ""
        raise UserError(f"the checkpoint {path} is missing.{hint}")


def load_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint's state, in the latest format. Nothing in the file is executed."""
    return load_with_origin(path)[0]


def load_with_origin(path: Path) -> tuple[dict[str, Any], Origin | None]:
    """The state, and the run that it came from, which version 1 does not record."""
    _require_file(path)
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not verify checksums
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum is wrong")
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"the checkpoint {path} holds pickled code; it was not loaded.") from None
    except Exception as error:  # zipfile and torch raise many kinds for a damaged file
        raise UserError(f"the checkpoint {path} is corrupt: {error}.") from None
    if not (isinstance(content, dict) and {"format_version", "runner_state_dict"} <= set(content)):
        raise UserError(f"{path} is not a uedlab checkpoint.")
    require_known_version(content["format_version"], FORMAT_VERSION, path)
    with must_fit(path):
        content = _unpack(content)
        upgrade_checkpoint(content)
        stored = content.get("origin")
        origin = Origin(stored["settings"], stored["last_row"]) if stored else None
    return content["runner_state_dict"], origin


@contextmanager
def must_fit(path: Path, what: str = "its run") -> Iterator[None]:
    """Restore from `path` in here, to explain a checkpoint that belongs to other settings."""
    try:
        yield
    except UserError:
        raise
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        detail = " ".join(str(error).split())[:300]
        raise UserError(f"the checkpoint {path} does not fit {what}: {detail}") from None


def _pack(value: Any) -> Any:
    """Refuses what safe loading would, so that a mistake shows now and not at resume."""
    if isinstance(value, np.ndarray):
        return {_ARRAY: torch.from_numpy(value.copy())}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, dict):
        return {_pack(key): _pack(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_pack, value))
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(f"a checkpoint holds arrays, tensors and plain values, not {type(value)}")


def _unpack(value: Any) -> Any:
    if isinstance(value, dict):
        if _ARRAY in value:
            return value[_ARRAY].numpy()
        return {key: _unpack(item) for key, item in value.items()}
    return type(value)(map(_unpack, value)) if isinstance(value, list | tuple) else value
