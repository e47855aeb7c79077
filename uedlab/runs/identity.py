"""Which settings there are, and which of them make two runs different experiments."""

from collections.abc import Mapping
from typing import Any

from uedlab.arguments import CORE_SECTIONS, BudgetSettings, MethodSwitches, UnusedSettings
from uedlab.curricula.registry import method_named_by, methods
from uedlab.envs.registry import domains
from uedlab.util.errors import UserError
from uedlab.util.settings import Section, build


def train_sections() -> list[type[Section]]:
    """Every section that `train` has flags for, in use or not."""
    of_methods = [section for entry in methods.values() for section in entry.settings]
    of_domains = [manifest.settings for manifest in domains.values() if manifest.settings]
    return list(dict.fromkeys([*CORE_SECTIONS, *of_methods, *of_domains, UnusedSettings]))


def experiment_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that bear on what is learned, but for the seed.

    Defaults are left out, so that a run stays the same experiment when a release adds a flag.
    """
    kept = dict(settings)
    for section in train_sections():
        free = () if section is BudgetSettings else section.adjustable
        for name, field in section.model_fields.items():
            if name in free or "*" in free or kept.get(name) == field.default:
                kept.pop(name, None)
    kept.pop("seed", None)
    return dict(sorted((kept | {"method": _method(settings)}).items()))


def _method(settings: Mapping[str, Any]) -> str:
    try:
        return settings.get("method") or method_named_by(build(MethodSwitches, settings))
    except UserError:  # dcd ran combinations that we refuse
        return str(settings.get("ued_algo"))
