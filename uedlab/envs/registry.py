"""Domains by name, and through them env ids, suites, presets and networks."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from uedlab.arguments import NetworkSettings
from uedlab.compat.ids import COPIES, copy_id, dcds_id
from uedlab.compat.switches import upgraded
from uedlab.config.recipes import GENERAL, Recipe, read_recipe
from uedlab.envs.adapters.gymnasium_ids.registration import registered_id
from uedlab.envs.domain import Domain
from uedlab.envs.manifest import Manifest
from uedlab.envs.vector import VectorEnv
from uedlab.models.registry import networks
from uedlab.util.errors import UserError, unknown
from uedlab.util.registry import Registry, load
from uedlab.util.sections import Settings, Values

if TYPE_CHECKING:
    from uedlab.models.network import Network


def gymnasium_id(env_id: str) -> str:
    """The id under which `gymnasium.make` finds one of our ids."""
    return "uedlab/" + env_id.replace("/", "-")


class _Domains(Registry[Manifest]):
    def __init__(self) -> None:
        super().__init__("domain", "uedlab.domains")
        self.by_env_id: dict[str, Manifest] = {}

    def register(self, name: str, value: Manifest) -> None:
        if not isinstance(value, Manifest):
            raise UserError(f"a domain is registered by its Manifest, not by {value!r}.")
        for env_id in value.env_ids:
            owner = self.by_env_id.get(env_id, value)
            if owner is not value:
                taken = "is registered" if owner.name == env_id else f"belongs to {owner.name!r}"
                raise UserError(f"the env id {env_id!r} {taken} already. Give another id.")
        super().register(value.name, value)
        for env_id in value.env_ids:
            if env_id not in self.by_env_id:
                self.by_env_id[env_id] = value
                view = "uedlab.envs.gym_view:GymView"
                for name in {env_id, dcds_id(env_id)}:
                    gymnasium.register(gymnasium_id(name), view, kwargs={"env_id": env_id})


domains = _Domains()


def register(manifest: Manifest) -> None:
    """Make a domain's ids known to `train`, `eval` and, as `uedlab/<id>`, to Gymnasium.

    Args:
        manifest: The domain's ids, class, networks and presets.
    """
    domains.register(manifest.name, manifest)


def manifest_for(env_id: str) -> Manifest:
    """The manifest of the domain that plays this id."""
    domains.discover()
    if env_id in domains.by_env_id:
        return domains.by_env_id[env_id]
    plain = registered_id(env_id)
    owners = {other: manifest for manifest in domains.values() for other in manifest.other_ids()}
    if plain in owners:
        owners.setdefault(env_id, owners[plain])
    for manifest in domains.values():
        if manifest.id_prefix and env_id.startswith(manifest.id_prefix):
            owners[env_id] = manifest
    if env_id not in owners:
        error = unknown("environment id", env_id, owners | domains.by_env_id)
        raise UserError(
            f"{error} If importing a package registers it, write `module:id`, as in "
            "highway_env:highway-v0. If a file of yours does, name that with --plugin."
        )
    return owners[env_id]


def make_domain(env_id: str, settings: Mapping[str, Any] | None = None) -> Domain:
    """The domain of an environment id.

    Args:
        env_id: Any id that `--env_name` takes.
        settings: Flags by name. Those left out have their defaults.

    Returns:
        The domain, which generates levels and makes vector envs.

    Examples:
        >>> import numpy as np, uedlab
        >>> domain = uedlab.make_domain("KeyMaze-13-v0")
        >>> levels = domain.generate(4, np.random.default_rng(0))
        >>> observations = domain.make_env(4).reset(np.arange(4), levels)
        >>> levels.shape, observations["image"].shape
        ((4, 15, 15), (4, 5, 5, 3))
    """
    given = settings if isinstance(settings, Settings) else Settings(settings)
    return load(manifest_for(env_id).domain)(env_id, given.over(upgraded(given, env_id)))


def tested_id(env_id: str, trained_on: str | None) -> str:
    """What a test plays under this name, for a student of that id.

    A maze student cannot play MiniGrid's own envs, so for it their ids mean our copies, as in dcd.
    """
    if env_id not in COPIES or trained_on is None:
        return env_id
    is_gymnasiums = manifest_for(trained_on).settings is domains["gymnasium"].settings
    return env_id if is_gymnasiums else copy_id(env_id)


def default_env_id() -> str:
    """The id of a run that names none."""
    return next(manifest.env_ids[0] for manifest in domains.values() if manifest.is_default)


def suite(name: str) -> Sequence[str]:
    """The ids of a benchmark."""
    suites = {key: ids for manifest in domains.values() for key, ids in manifest.suites.items()}
    if name not in suites:
        raise unknown("benchmark", name, suites)
    return suites[name]


def presets() -> dict[str, Path | Values]:
    """By name, each preset's file, or its values if it is only a recipe with a method."""
    return {
        key: source for manifest in domains.values() for key, source in manifest.all_presets.items()
    }


def recipe_named(name: str) -> Recipe:
    """The general recipe or any domain's, by its file's stem."""
    files = {GENERAL.stem: GENERAL}
    for manifest in domains.values():
        files |= {Path(file).stem: Path(file) for file in manifest.recipes}
    if name not in files:
        raise unknown("recipe", name, files)
    return read_recipe(files[name])


def pretrained_runs() -> dict[str, Path]:
    """By name, the folders of the shipped students."""
    return {key: path for manifest in domains.values() for key, path in manifest.pretrained.items()}


def networks_for(own: Mapping[str, Any]) -> dict[str, Any]:
    """A domain's own networks, then the general ones. The first is the default."""
    return {**own, **{name: networks[name] for name in networks if name not in own}}


def network_name(own: Mapping[str, Any], asked: str | None) -> str:
    """The network that was asked for, or else the first of the domain's `own`."""
    known = networks_for(own)
    if asked is not None and asked not in known:
        raise unknown("network", asked, known)
    return asked or next(iter(known))


def student_network_name(env_id: str, settings: Mapping[str, Any]) -> str:
    """The network that `settings` name, or else the one that suits the environment.

    Args:
        env_id: The training id.
        settings: Flags by name.

    Returns:
        A name that `--network` takes.
    """
    manifest = manifest_for(env_id)
    asked = settings.get("network")
    if asked is None and manifest.choose_network:
        asked = manifest.choose_network(make_domain(env_id, settings))
    return network_name(manifest.networks, asked)


def _network_class(own: Mapping[str, Any], asked: str | None) -> "type[Network]":
    return load(networks_for(own)[network_name(own, asked)])


def student_network_class(domain: Domain) -> "type[Network]":
    """The class of the network that the domain's settings name."""
    asked = student_network_name(domain.env_id, domain.settings)
    return _network_class(manifest_for(domain.env_id).networks, asked)


def teacher_network_class(env_id: str, asked: str | None) -> "type[Network]":
    """The class of the teacher's network of this name, or of the domain's default."""
    return _network_class(manifest_for(env_id).teacher_networks, asked)


def make_network(domain: Domain, env: VectorEnv) -> "Network":
    """A new student for `env`, as the domain's settings describe it."""
    return student_network_class(domain)(env.observation_space, env.action_space, domain.settings)


def register_built_in() -> None:
    """Each adapter or domain with a `manifest.py` registers just as another package would."""
    folders = [path.parent for path in Path(__file__).parent.glob("*/*/manifest.py")]
    for folder in sorted(folders, key=lambda folder: folder.name):
        package = f"{__package__}.{folder.parent.name}.{folder.name}"
        module = importlib.import_module(f"{package}.manifest")
        if hasattr(module, "MANIFEST"):  # a game registers itself
            register(module.MANIFEST)
    domains.mark_built_in()


def own_network_key(settings: Settings) -> str | None:
    """What tells one user's network from another, since it picks the actions in trials.

    Args:
        settings: Every flag's value.

    Returns:
        The network's settings as text, or None if they name a built-in network.
    """
    section = settings.of(NetworkSettings)
    return section.model_dump_json() if networks.source(section.network or "") else None
