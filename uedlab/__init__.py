"""Unsupervised environment design. Importing this registers every id with Gymnasium."""

from typing import TYPE_CHECKING, Any

from uedlab.algos.registry import LearnerEntry
from uedlab.arguments import LearnerSettings
from uedlab.config.sections import Section, setting
from uedlab.demos.experts.catalog import experts, register_expert
from uedlab.demos.imitation import register_imitation
from uedlab.envs.domain import Domain
from uedlab.envs.manifest import Manifest
from uedlab.envs.old_gym import FromOldGym, ToOldGym
from uedlab.envs.registry import domains, make_domain, register, register_built_in
from uedlab.envs.vector import DesignEnv, RecallEnv, Step, VectorEnv
from uedlab.methods.arena import Arena
from uedlab.methods.base import Cycle, Method
from uedlab.methods.registry import MethodEntry, register_built_in_methods, register_method
from uedlab.plugins import register_env, register_learner, register_network, register_score
from uedlab.sampling.curriculum import Curriculum
from uedlab.sampling.episodes import Episode, Trace
from uedlab.sampling.evidence import Evidence
from uedlab.sampling.gymnasium_wrapper import CurriculumWrapper
from uedlab.sampling.level_scores import LevelScore
from uedlab.sampling.replay import ReplaySampler
from uedlab.sampling.samplers import Sampler
from uedlab.util.errors import Unfinished, UserError
from uedlab.util.registry import load
from uedlab.version import __version__

if TYPE_CHECKING:
    from uedlab.algos.a2c import A2C
    from uedlab.algos.auxiliary import AuxiliaryLoss, Outputs
    from uedlab.algos.batch import Batch
    from uedlab.algos.learner import Learner
    from uedlab.algos.ppo import PPO
    from uedlab.algos.rollout import Rollout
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
    from uedlab.evaluation.worst_case import cvar
    from uedlab.methods.accel import ACCEL
    from uedlab.methods.dr import DomainRandomization
    from uedlab.methods.online import OnlineACCEL, OnlinePLR
    from uedlab.methods.plr import PLR
    from uedlab.models.network import ActorCritic, Network
    from uedlab.models.transitions import TransitionModel
    from uedlab.reports.command import report
    from uedlab.runs.export import export
    from uedlab.runs.policy import Policy, load_policy
    from uedlab.sampling.sb3_wrapper import CurriculumVecEnv as CurriculumVecEnv
    from uedlab.sweeps.command import sweep
    from uedlab.training.callbacks import LogRow, StopAt
    from uedlab.training.loop import train

__all__ = [
    "A2C",
    "ACCEL",
    "PLR",
    "PPO",
    "ActorCritic",
    "Arena",
    "AuxiliaryLoss",
    "Batch",
    "Curriculum",
    "CurriculumWrapper",
    "Cycle",
    "Demonstration",
    "DemonstrationDataset",
    "DesignEnv",
    "Domain",
    "DomainRandomization",
    "Episode",
    "Evidence",
    "FromOldGym",
    "Learner",
    "LearnerEntry",
    "LearnerSettings",
    "LevelScore",
    "LogRow",
    "Manifest",
    "Method",
    "MethodEntry",
    "Network",
    "OnlineACCEL",
    "OnlinePLR",
    "Outputs",
    "Policy",
    "RecallEnv",
    "ReplaySampler",
    "Rollout",
    "Sampler",
    "Section",
    "Step",
    "StopAt",
    "ToOldGym",
    "Trace",
    "TransitionModel",
    "Unfinished",
    "UserError",
    "VectorEnv",
    "__version__",
    "collect",
    "convert",
    "cvar",
    "evaluate",
    "experts",
    "export",
    "export_frames",
    "imitate",
    "load_policy",
    "make_domain",
    "open_dataset",
    "play_episode",
    "register",
    "register_env",
    "register_expert",
    "register_learner",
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

# These are imported on first use, since most need torch.
_LAZY = {
    "ACCEL": "uedlab.methods.accel",
    "DomainRandomization": "uedlab.methods.dr",
    "PLR": "uedlab.methods.plr",
    "OnlineACCEL": "uedlab.methods.online",
    "OnlinePLR": "uedlab.methods.online",
    "A2C": "uedlab.algos.a2c",
    "PPO": "uedlab.algos.ppo",
    "Learner": "uedlab.algos.learner",
    "Batch": "uedlab.algos.batch",
    "AuxiliaryLoss": "uedlab.algos.auxiliary",
    "Outputs": "uedlab.algos.auxiliary",
    "Rollout": "uedlab.algos.rollout",
    "TransitionModel": "uedlab.models.transitions",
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
    "Network": "uedlab.models.network",
    "Policy": "uedlab.runs.policy",
    "cvar": "uedlab.evaluation.worst_case",
    "evaluate": "uedlab.evaluation.api",
    "export": "uedlab.runs.export",
    "LogRow": "uedlab.training.callbacks",
    "StopAt": "uedlab.training.callbacks",
    "load_policy": "uedlab.runs.policy",
    "report": "uedlab.reports.command",
    "sweep": "uedlab.sweeps.command",
    "train": "uedlab.training.loop",
    # Public, but not in `__all__`: `from uedlab import *` must work without Stable-Baselines3.
    "CurriculumVecEnv": "uedlab.sampling.sb3_wrapper",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'uedlab' has no attribute {name!r}")
    return load(f"{_LAZY[name]}:{name}")


register_built_in()
register_built_in_methods()
register_imitation()
domains.discover()
