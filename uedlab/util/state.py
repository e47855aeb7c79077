"""Saving and restoring objects as arrays and plain values."""

import copy
from typing import Any, ClassVar

import numpy as np


class Stateful:
    """Gives `state_dict` and `load_state_dict` over the attributes named in `saved`.

    An attribute may be an array, a plain value, a NumPy generator, anything with a
    `state_dict`, or a dict of such things. Base classes' `saved` names are included.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def _saved_names(self) -> list[str]:
        return [name for base in type(self).__mro__ for name in vars(base).get("saved", ())]

    def state_dict(self) -> dict[str, Any]:
        """A copy of the saved attributes, as arrays and plain values."""
        return {name: _save(getattr(self, name)) for name in self._saved_names()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        for name in self._saved_names():
            setattr(self, name, _restore(getattr(self, name), state[name]))


def _save(value: Any) -> Any:
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, dict):
        return {key: _save(item) for key, item in value.items()}
    return copy.deepcopy(value)


def _restore(current: Any, state: Any) -> Any:
    if hasattr(current, "load_state_dict"):
        current.load_state_dict(state)
        return current
    if isinstance(current, np.random.Generator):
        current.bit_generator.state = state
        return current
    if isinstance(current, dict) and isinstance(state, dict):
        return {key: _restore(current.get(key), item) for key, item in state.items()}
    return copy.deepcopy(state)
