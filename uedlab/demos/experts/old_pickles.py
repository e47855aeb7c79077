"""Pickles from before Stable-Baselines3 moved to Gymnasium, read without gym."""

import io
import pickle
from typing import Any


def unpickled(data: bytes) -> Any:
    """Runs any code, so call it only with `--trust_pickle`. Spaces must be seeded afresh."""
    return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("gym.utils.seeding", "numpy.random")):
            return _Dropped
        if module.startswith("gym.spaces"):
            module = "gymnasium" + module.removeprefix("gym")
        return super().find_class(module, name)


class _Dropped:
    """In place of a space's random generator, whose pickle differs between versions."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass
