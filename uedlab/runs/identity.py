"""Which settings there are, and which of them make two runs different experiments."""

from collections.abc import Mapping
from typing import Any

from uedlab.algos.registry import learners
from uedlab.arguments import CORE_SECTIONS, BudgetSettings, LearnerSettings
from uedlab.compat.switches import MethodSwitches, UnusedSettings, as_first_stored, method_of
from uedlab.envs.registry import domains, manifest_for
from uedlab.methods.registry import methods
from uedlab.util.credentials import masked
from uedlab.util.sections import Section, build


def train_sections() -> list[type[Section]]:
    """Every section that `train` has flags for, in use or not."""
    of_learners = [entry.settings for entry in learners.values()]
    of_methods = [section for entry in methods.values() for section in entry.settings]
    of_domains = [manifest.settings for manifest in domains.values() if manifest.settings]
    of_dcd: list[type[Section]] = [MethodSwitches, UnusedSettings]
    return list(dict.fromkeys([*CORE_SECTIONS, *of_learners, *of_methods, *of_domains, *of_dcd]))


def active_sections(values: Mapping[str, Any]) -> list[type[Section]]:
    """Those that a run's learner, method and domain read."""
    of_learner = learners[build(LearnerSettings, values).algo].settings
    of_domain = filter(None, [manifest_for(values["env_name"]).settings])
    own = [of_learner, *methods[values["method"]].settings, *of_domain]
    return list(dict.fromkeys([*CORE_SECTIONS, *own, MethodSwitches]))


def experiment_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that bear on what is learned, but for the seed.

    Defaults are left out, so that a run stays the same experiment when a release adds a flag.
    """
    kept = masked(settings)
    for section in train_sections():
        free = () if section is BudgetSettings else section.adjustable
        for name, field in section.model_fields.items():
            if name in free or "*" in free or kept.get(name) == field.default:
                kept.pop(name, None)
    kept.pop("seed", None)
    return dict(sorted(as_first_stored(kept | {"method": method_of(settings)}, settings).items()))
