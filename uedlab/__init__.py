"""Unsupervised environment design. Importing this registers every id with Gymnasium."""

from typing import TYPE_CHECKING, Any

from uedlab.algos.episodes import Episode, Trace
from uedlab.curricula.level_scores import LevelScore
from uedlab.curricula.registry import MethodEntry
from uedlab.curricula.replay import ReplaySampler
from uedlab.curricula.samplers import Sampler
from uedlab.curricula.scores import Evidence
from uedlab.demos import imitation as _imitation  # noqa: F401
from uedlab.demos.experts.catalog import experts, register_expert
from uedlab.envs.domain import Domain, Manifest
from uedlab.envs.old_gym import FromOldGym, ToOldGym
from uedlab.envs.registry import domains, make_domain, register, register_built_in
from uedlab.envs.vector import DesignEnv, RecallEnv, Step, VectorEnv
from uedlab.plugins import register_env, register_method, register_network, register_score
from uedlab.util.errors import Unfinished, UserError
from uedlab.util.jit_cache import provide_jit_cache
from uedlab.util.registry import load
from uedlab.util.settings import Section, setting
from uedlab.version import __version__

if TYPE_CHECKING:
    from uedlab.curricula.arena import Cycle, Method
    from uedlab.demos.collect import collect
    from uedlab.demos.episodes import Demonstration
    from uedlab.demos.formats import convert, open_dataset
    from uedlab.demos.frames import export_frames
    from uedlab.demos.imitation.command import imitate
    from uedlab.demos.pipelines.running import run_pipeline
    from uedlab.demos.playing import play_episode
    from uedlab.demos.replay import replay
    from uedlab.demos.torch_dataset import DemonstrationDataset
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
    "Demonstration",
    "DemonstrationDataset",
    "DesignEnv",
    "Domain",
    "Episode",
    "Evidence",
    "FromOldGym",
    "LevelScore",
    "Manifest",
    "Method",
    "MethodEntry",
    "Network",
    "Policy",
    "RecallEnv",
    "ReplaySampler",
    "Sampler",
    "Section",
    "Step",
    "ToOldGym",
    "Trace",
    "Unfinished",
    "UserError",
    "VectorEnv",
    "__version__",
    "collect",
    "convert",
    "cvar",
    "evaluate",
    "experts",
    "export_frames",
    "imitate",
    "load_policy",
    "make_domain",
    "open_dataset",
    "play_episode",
    "register",
    "register_env",
    "register_expert",
    "register_method",
    "register_network",
    "register_score",
    "replay",
    "report",
    "run_pipeline",
    "setting",
    "sweep",
    "train",
]

# These need torch, so they are imported on first use.
_LAZY = {
    "Demonstration": "uedlab.demos.episodes",
    "DemonstrationDataset": "uedlab.demos.torch_dataset",
    "collect": "uedlab.demos.collect",
    "convert": "uedlab.demos.formats",
    "open_dataset": "uedlab.demos.formats",
    "export_frames": "uedlab.demos.frames",
    "imitate": "uedlab.demos.imitation.command",
    "play_episode": "uedlab.demos.playing",
    "replay": "uedlab.demos.replay",
    "run_pipeline": "uedlab.demos.pipelines.running",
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


provide_jit_cache()
register_built_in()
domains.discover()
