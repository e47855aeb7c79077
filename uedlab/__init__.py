"""Unsupervised environment design. Importing this registers every id with Gymnasium."""

from typing import TYPE_CHECKING, Any

from uedlab.algos.episodes import Episode, Trace
from uedlab.curricula.level_scores import LevelScore
from uedlab.curricula.registry import MethodEntry
from uedlab.curricula.replay import ReplaySampler
from uedlab.curricula.samplers import Sampler
from uedlab.curricula.scores import Evidence
from uedlab.envs.domain import Domain, Manifest
from uedlab.envs.registry import domains, make_domain, register, register_built_in
from uedlab.envs.vector import DesignEnv, Step, VectorEnv
from uedlab.plugins import register_env, register_method, register_network, register_score
from uedlab.util.errors import UserError
from uedlab.util.registry import load
from uedlab.util.settings import Section, setting
from uedlab.version import __version__

if TYPE_CHECKING:
    from uedlab.curricula.arena import Cycle, Method
    from uedlab.evaluation.api import evaluate
    from uedlab.evaluation.reports.command import report
    from uedlab.evaluation.worst_case import cvar
    from uedlab.models.network import ActorCritic, Network
    from uedlab.runs.policy import Policy, load_policy
    from uedlab.training.loop import train
    from uedlab.training.sweeps.command import sweep

__all__ = [
    "ActorCritic",
    "Cycle",
    "DesignEnv",
    "Domain",
    "Episode",
    "Evidence",
    "LevelScore",
    "Manifest",
    "Method",
    "MethodEntry",
    "Network",
    "Policy",
    "ReplaySampler",
    "Sampler",
    "Section",
    "Step",
    "Trace",
    "UserError",
    "VectorEnv",
    "__version__",
    "cvar",
    "evaluate",
    "load_policy",
    "make_domain",
    "register",
    "register_env",
    "register_method",
    "register_network",
    "register_score",
    "report",
    "setting",
    "sweep",
    "train",
]

# These need torch, so they are imported on first use.
_LAZY = {
    "ActorCritic": "uedlab.models.network",
    "Cycle": "uedlab.curricula.arena",
    "Method": "uedlab.curricula.arena",
    "Network": "uedlab.models.network",
    "Policy": "uedlab.runs.policy",
    "cvar": "uedlab.evaluation.worst_case",
    "evaluate": "uedlab.evaluation.api",
    "load_policy": "uedlab.runs.policy",
    "report": "uedlab.evaluation.reports.command",
    "sweep": "uedlab.training.sweeps.command",
    "train": "uedlab.training.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'uedlab' has no attribute {name!r}")
    return load(f"{_LAZY[name]}:{name}")


register_built_in()
domains.discover()
