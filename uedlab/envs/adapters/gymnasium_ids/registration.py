"""The ids that `gymnasium.make` takes, and the functions that `register_env` takes."""

import importlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from uedlab.util.causes import cause_of
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.plugins import require_arguments


def registered_id(env_id: str) -> str:
    """The key in Gymnasium's registry that an id stands for. It need not be there.

    Args:
        env_id: An id. A `module:` before it is imported, and no version means the newest.

    Returns:
        The id with its version and without its module.
    """
    module, _, name = env_id.rpartition(":")
    if not module and name.startswith("MiniGrid-") and name not in gymnasium.registry:
        with needs_extra(name, "minigrid"):
            importlib.import_module("minigrid")
    if module:
        try:
            importlib.import_module(module)
        except Exception as error:  # the module's own code may raise anything
            raise UserError(
                f"{env_id}: cannot import {module} ({cause_of(error)}). "
                "Install it, or name its file with --plugin."
            ) from error
    with suppress(gymnasium.error.Error):
        namespace, stem, version = parse_env_id(name)
        if version is None:
            return get_env_id(namespace, stem, find_highest_version(namespace, stem))
    return name


@dataclass(frozen=True)
class LevelFunctions:
    """`register_env`'s arguments of these names. Making it checks their signatures."""

    apply: Callable[..., None] | None = None
    generate: Callable[..., Any] | None = None
    mutate: Callable[..., Any] | None = None
    draw: Callable[..., Any] | None = None
    level_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.apply is not None and not callable(self.apply):
            raise UserError(f"`apply` must be a function, not {self.apply!r:.80}.")
        takes = {"generate": ["rng"], "mutate": ["level", "rng"], "draw": ["level"]}
        for name, arguments in takes.items():
            function = getattr(self, name)
            if function is not None:
                require_arguments(function, f"`{name}`", *arguments)
        for name in ("mutate", "level_bytes"):
            if self.generate is None and getattr(self, name) is not None:
                raise UserError(f"`{name}` needs a `generate` function.")
        if not (
            self.level_bytes is None or (type(self.level_bytes) is int and self.level_bytes > 0)
        ):
            raise UserError(f"`level_bytes` must be a positive int, not {self.level_bytes!r}.")

    def call(self, name: str, *arguments: Any) -> Any:
        """What the function of this name returns. If it fails, the error names it."""
        return result_of(getattr(self, name), name, *arguments)


def result_of(function: Callable[..., Any], name: str, *arguments: Any) -> Any:
    """`function(*arguments)`, which must give something. Any error becomes a `UserError`."""
    try:
        result = function(*arguments)
    except Exception as error:  # a user's code may raise anything
        raise UserError(f"`{name}` failed: {cause_of(error)}") from error
    if result is None:
        raise UserError(f"`{name}` returned None; it must return its result.")
    return result
