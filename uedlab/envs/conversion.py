"""Between an environment's own observations and actions, and the arrays that networks use."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.nesting import BARE, flattened
from uedlab.models.inputs import Utf8
from uedlab.util.errors import UserError

_USUAL_TEXT_BYTES = 256
_MOST_TEXT_BYTES = 4096


def _room_for_missions(space: Any) -> int:
    """MiniGrid's space of missions has no length, so it is tried with its longest words."""
    with suppress(AttributeError, TypeError):
        words = [max(options, key=len) for options in space.ordered_placeholders or ()]
        longest = len(space.mission_func(*words).encode())
        if longest > _USUAL_TEXT_BYTES:
            return 2 * longest
    return _USUAL_TEXT_BYTES


def as_array_space(space: Any) -> spaces.Space:
    """The space of the one array that stands for a value.

    Args:
        space: Any space but a Dict or a Tuple.

    Returns:
        A Box, Discrete or MultiDiscrete.
    """
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
        return space
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8)
    if isinstance(space, spaces.Text):
        widest = max(len(character.encode()) for character in space.character_set)
        return Utf8(min(widest * space.max_length, _MOST_TEXT_BYTES))
    if isinstance(space, spaces.OneOf) and space.is_np_flattenable:
        return spaces.flatten_space(space)
    if getattr(space, "dtype", None) == np.dtype(str):
        return Utf8(_room_for_missions(space))
    raise UserError(f"the space {space} is not supported. Wrap the env to give arrays of one size.")


class Conversion:
    """What training and `Policy.act` both put between an environment and a network.

    Args:
        observation_space: The environment's own.
        action_space: The environment's own.

    Attributes:
        observation_space: A flat Dict of array spaces, keyed by path.
        action_space: One array space. Nested actions are joined: into a MultiDiscrete if all are
            choices, and else into a Box in which each option of a choice has a score.
        action_parts: The array spaces that it joins, in order.
        is_nested: Whether the environment's own actions are a Dict, a Tuple or a OneOf.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self._observed = observation_space
        self._acted = action_space
        self._leaves = flattened(observation_space)
        self.observation_space = spaces.Dict(
            {name: as_array_space(leaf) for name, leaf in self._leaves.items()}
        )
        self._recoded = [
            name
            for name, part in self.observation_space.items()
            if isinstance(part, Utf8) or isinstance(self._leaves[name], spaces.OneOf)
        ]
        self.action_parts = [as_array_space(leaf) for leaf in _action_leaves(action_space)]
        if not self.action_parts or any(isinstance(part, Utf8) for part in self.action_parts):
            raise UserError(f"the action space {action_space} is not supported.")
        self.is_nested = _branches(action_space) is not None
        self.action_space = _joined(self.action_parts) if self.is_nested else self.action_parts[0]
        self._is_choice = isinstance(self.action_space, spaces.Discrete)
        self._is_bare = [*self._leaves] == [BARE] and self._leaves[BARE] is observation_space

    def observation(self, observation: Any) -> dict[str, Any]:
        """Flatten an observation and encode its texts.

        Args:
            observation: As the environment gives it.

        Returns:
            Its parts by path.
        """
        if self._is_bare and not self._recoded:
            return {BARE: observation}
        return self.encoded(flattened(observation, self._observed))

    def encoded(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        """The second half of `observation`.

        Args:
            parts: Values by path. Those that are arrays already stay as they are.

        Returns:
            The same, with each text and each value of a OneOf as an array.
        """
        arrays = dict(parts)
        for name in self._recoded:
            space = self.observation_space[name]
            value = parts.get(name)
            if isinstance(space, Utf8):
                if isinstance(value, str):
                    arrays[name] = space.encode(value)
            elif isinstance(value, tuple | list):
                arrays[name] = spaces.flatten(self._leaves[name], value)
        return arrays

    def action(self, action: np.ndarray) -> Any:
        """An action as the environment takes it: nested, inside its bounds and of its type.

        Args:
            action: An array of the shape of `action_space`.

        Returns:
            A member of the environment's own action space.
        """
        if self._is_choice:
            return int(action)
        if self.is_nested:
            return self.actions(action[None])[0]
        return _members(self.action_space, action)

    def parts_of(self, actions: np.ndarray) -> list[np.ndarray]:
        """Split a batch of actions, and put each part inside its bounds.

        Args:
            actions: (n, ...) arrays of the shape of `action_space`.

        Returns:
            For each of `action_parts`, (n, ...) members of it.
        """
        if not self.is_nested:
            return [_members(self.action_space, actions)]
        parts = []
        by_scores = isinstance(self.action_space, spaces.Box)
        for part in self.action_parts:
            size = spaces.flatdim(part) if by_scores else int(np.prod(part.shape or ()))
            own = actions[:, :size]
            actions = actions[:, size:]
            if by_scores and not isinstance(part, spaces.Box):
                counts, starts = _choices(part)
                scores = np.split(own, counts.cumsum()[:-1], axis=1)
                own = starts + np.column_stack([part.argmax(axis=1) for part in scores])
            parts.append(_members(part, own.reshape(len(own), *(part.shape or ()))))
        return parts

    def actions(self, actions: np.ndarray) -> list[Any]:
        """Do `action` for a batch.

        Args:
            actions: (n, ...) arrays of the shape of `action_space`.

        Returns:
            n members of the environment's own action space.
        """
        columns = [
            part.tolist() if isinstance(space, spaces.Discrete) else [*map(np.asarray, part)]
            for space, part in zip(self.action_parts, self.parts_of(actions), strict=True)
        ]
        if not self.is_nested:
            return columns[0]
        return [_rebuilt(self._acted, iter(leaves)) for leaves in zip(*columns, strict=True)]


def _members(space: Any, actions: np.ndarray) -> np.ndarray:
    if isinstance(space, spaces.Box):
        actions = np.minimum(np.maximum(actions, space.low), space.high)
        if space.dtype.kind != "f" and actions.dtype.kind == "f":
            actions = np.rint(actions)
    return np.asarray(actions, space.dtype)


def _choices(space: Any) -> tuple[np.ndarray, np.ndarray]:
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(counts).astype(np.int64), np.ravel(space.start).astype(np.int64)


def _joined(parts: list[spaces.Space]) -> spaces.Space:
    if not any(isinstance(part, spaces.Box) for part in parts):
        counts, starts = map(np.concatenate, zip(*map(_choices, parts), strict=True))
        return spaces.MultiDiscrete(counts, start=starts)
    boxes: list[Any] = [spaces.flatten_space(part) for part in parts]
    dtype: Any = np.result_type(np.float32, *(box.dtype for box in boxes if box.dtype.kind == "f"))
    low = np.concatenate([box.low for box in boxes], dtype=dtype)
    return spaces.Box(low, np.concatenate([box.high for box in boxes], dtype=dtype), dtype=dtype)


def _branches(space: spaces.Space) -> list[spaces.Space] | None:
    """A OneOf acts by a choice among its options, and an action for each of them."""
    if isinstance(space, spaces.OneOf):
        return [spaces.Discrete(len(space.spaces)), *space.spaces]
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space.spaces) if isinstance(space, spaces.Tuple) else None


def _action_leaves(space: spaces.Space) -> list[spaces.Space]:
    branches = _branches(space)
    if branches is None:
        return [space]
    return [leaf for branch in branches for leaf in _action_leaves(branch)]


def _rebuilt(space: spaces.Space, leaves: Iterator[Any]) -> Any:
    branches = _branches(space)
    if branches is None:
        return next(leaves)
    values = tuple(_rebuilt(branch, leaves) for branch in branches)
    if isinstance(space, spaces.OneOf):
        return values[0], values[1 + values[0]]
    return dict(zip(space, values, strict=True)) if isinstance(space, spaces.Dict) else values
