"""The spellings of an id that `gymnasium.make` takes."""

import importlib
from contextlib import suppress

import gymnasium
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from uedlab.util.errors import UserError, needs_extra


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
                f"{env_id}: cannot import {module} ({type(error).__name__}: {error}). "
                "Install it, or name its file with --plugin."
            ) from error
    with suppress(gymnasium.error.Error):
        namespace, stem, version = parse_env_id(name)
        if version is None:
            return get_env_id(namespace, stem, find_highest_version(namespace, stem))
    return name
