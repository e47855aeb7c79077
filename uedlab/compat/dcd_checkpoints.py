"""Reading a checkpoint of facebookresearch/dcd without running the code pickled in it."""

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from uedlab.arguments import RolloutSettings
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

_DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
}


class _Inert:
    """Stands for every class and function that the file names. It keeps and does nothing."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    __setstate__ = __setitem__ = __call__ = append = extend = add = _ignore


def _tensor(storage: Any, offset: int, size: Any, stride: Any, *_: Any) -> Any:
    if not isinstance(storage, torch.Tensor):
        return _Inert()
    if math.prod(size) > len(storage):
        raise ValueError("a tensor is larger than its data")
    return storage.as_strided(size, stride, offset)


class _WeightsOnly(pickle.Unpickler):
    """Builds dicts and tensors. It imports nothing."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        name = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
        if name is None:
            raise ValueError("it holds no data.pkl")
        super().__init__(io.BytesIO(archive.read(name)))
        self._archive = archive
        self._root = name.removesuffix("data.pkl")
        self._storages: dict[str, torch.Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _tensor(*arguments)
        if module == "torch" and name in _DTYPES:
            return _DTYPES[name]
        return type("Inert", (_Inert,), {})  # a class of its own: a pickle can set attributes

    def persistent_load(self, identity: Any) -> Any:
        _, dtype, key, _device, count = identity
        if not isinstance(dtype, torch.dtype) or not count:
            return _Inert()
        if key not in self._storages:
            data = bytearray(self._archive.read(f"{self._root}data/{key}"))
            self._storages[key] = torch.frombuffer(data, dtype=dtype)
        return self._storages[key]


def load_dcd_checkpoint(path: Path, settings: Settings) -> dict[str, Any]:
    """Its weights, optimisers and counters, under the keys that our own checkpoints use."""
    try:
        with zipfile.ZipFile(path) as archive:
            content = _WeightsOnly(archive).load()
        state = content.get("runner_state_dict") or {"agent_state_dict": {"agent": content}}
        weights = {role: dict(tensors) for role, tensors in state["agent_state_dict"].items()}
        return {
            "agent_state_dict": weights,
            "optimizer_state_dict": dict(state.get("optimizer_state_dict", {})),
            "counters": _counters(state, settings),
        }
    except UserError:
        raise
    except Exception as error:  # zipfile and pickle raise many kinds for a damaged file
        raise UserError(f"the dcd checkpoint {path} is corrupt: {error}.") from None


def _counters(state: Mapping[str, Any], settings: Settings) -> dict[str, int] | None:
    names = ("num_updates", "student_grad_updates", "total_num_edits")
    cycles, updates, edit_rollouts = (state.get(name) for name in names)
    if not (isinstance(cycles, int) and isinstance(updates, int)):
        return None
    students = 1 + ("adversary_agent" in state["agent_state_dict"])
    rollouts = students * cycles + (edit_rollouts if isinstance(edit_rollouts, int) else 0)
    steps = settings.of(RolloutSettings).steps_per_rollout
    return {
        "cycles": cycles,
        "student_grad_updates": updates,
        "trained_steps": updates * steps,
        "total_env_steps": rollouts * steps,
    }
