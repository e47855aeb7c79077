"""Unsupervised environment design. Importing this registers every id with Gymnasium."""

from typing import TYPE_CHECKING, Any

from uedlab.envs.domain import Domain, Manifest
from uedlab.envs.registry import domains, make_domain, register, register_built_in
from uedlab.envs.vector import DesignEnv, Step, VectorEnv
from uedlab.plugins import register_method, register_network, register_score
from uedlab.util.errors import UserError
from uedlab.util.registry import load
from uedlab.version import __version__

if TYPE_CHECKING:
    from uedlab.evaluation.api import evaluate
    from uedlab.runs.policy import Policy, load_policy
    from uedlab.training.loop import train

__all__ = [
    "DesignEnv",
    "Domain",
    "Manifest",
    "Policy",
    "Step",
    "UserError",
    "VectorEnv",
    "__version__",
    "evaluate",
    "load_policy",
    "make_domain",
    "register",
    "register_method",
    "register_network",
    "register_score",
    "train",
]

# These need torch, so they are imported on first use.
_LAZY = {
    "Policy": "uedlab.runs.policy",
    "evaluate": "uedlab.evaluation.api",
    "load_policy": "uedlab.runs.policy",
    "train": "uedlab.training.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'uedlab' has no attribute {name!r}")
    return load(f"{_LAZY[name]}:{name}")


register_built_in()
domains.discover()
