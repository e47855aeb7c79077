"""The environment of a dataset: an id, and those of its settings that are not defaults."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from uedlab.arguments import LevelSettings
from uedlab.compat.ids import COPIES
from uedlab.config.sections import Section, build, parse_value
from uedlab.demos.settings import environment_sections
from uedlab.envs.domain import Domain
from uedlab.envs.gymnasium_ids.credentials import masked
from uedlab.envs.registry import make_domain, manifest_for
from uedlab.util.errors import UserError, warn


def environment_for(
    env_name: str | None, given: Mapping[str, Any], inherited: Mapping[str, Any]
) -> dict[str, Any]:
    """`inherited` are an expert's or a dataset's settings. They hold within their own domain."""
    if not (env_name := env_name or inherited.get("env_name")):
        raise UserError("give --env_name: nothing else says which environment it is.")
    manifest, theirs = manifest_for(env_name), inherited.get("env_name") or env_name
    # `module:id` is the id itself, once the module has registered it.
    carries = theirs.rpartition(":")[2] == env_name.rpartition(":")[2]
    with suppress(UserError):  # their id may be unknown here
        # Ids that a domain merely wraps have nothing in common.
        carries = carries or (manifest_for(theirs) is manifest and not manifest.other_ids())
    given = {
        name: parse_value(name, value, environment_sections()) for name, value in given.items()
    }
    # A dataset's bare id would mean our copy of the task.
    environment, unused = {"env_name": "minigrid:" * (env_name in COPIES) + env_name}, set(given)
    sections: list[type[Section] | None] = [LevelSettings, manifest.settings]
    for section in filter(None, sections):
        values = build(section, {**(inherited if carries else {}), **given})
        environment |= values.model_dump(exclude_defaults=True)
        unused -= section.model_fields.keys()
        for name in sorted(given.keys() & section.training_only & environment.keys()):
            warn(f"--{name} has no effect outside training.")
    for name in sorted(unused):
        warn(f"--{name} has no effect on {env_name}.")
    honoured = getattr(manifest.settings, "model_fields", ()) if carries else ()
    for name in ("env_kwargs", "max_episode_steps"):
        if inherited.get(name) and name not in honoured and name not in given:
            warn(
                f"the expert or dataset comes with {name} {masked(inherited)[name]}, but "
                f"{env_name} is played without."
            )
    return environment


def domain_in_process(environment: Mapping[str, Any]) -> Domain:
    """As tests play it, so that returns can be compared with `eval`'s."""
    return make_domain(environment["env_name"], {**environment, "num_workers": 1}).for_testing()
