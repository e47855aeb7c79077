"""Learners by name, for `--algo`. Importing this is cheap."""

from typing import Any, NamedTuple

from uedlab.arguments import LearnerSettings
from uedlab.util.registry import Registry


class LearnerEntry(NamedTuple):
    """What an entry point of the group `uedlab.learners` names.

    Attributes:
        learner: A `Learner` subclass, or "module:Class" to import it on first use.
        settings: The section that it is handed.
    """

    learner: Any
    settings: type[LearnerSettings] = LearnerSettings


learners: Registry[LearnerEntry] = Registry("learner", "uedlab.learners")
learners.register("ppo", LearnerEntry("uedlab.algos.policy_gradient:PPO"))
learners.register("a2c", LearnerEntry("uedlab.algos.policy_gradient:A2C"))
learners.mark_built_in()
