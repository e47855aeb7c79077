"""Unsupervised environment design. Importing this registers every id with Gymnasium."""

from typing import TYPE_CHECKING, Any

from uedlab.envs.registry import domains, register_built_in
from uedlab.util.registry import load

if TYPE_CHECKING:
    from uedlab.algos.auxiliary import AuxiliaryLoss, Outputs
    from uedlab.algos.batch import Batch
    from uedlab.algos.learner import Learner
    from uedlab.algos.policy_gradient import A2C, PPO
    from uedlab.algos.registry import LearnerEntry
    from uedlab.algos.rollout import Rollout
    from uedlab.arguments import LearnerSettings
    from uedlab.demos.collect import collect
    from uedlab.demos.episodes import Demonstration
    from uedlab.demos.experts.catalog import experts, register_expert
    from uedlab.demos.formats import convert, open_dataset
    from uedlab.demos.frames import export_frames
    from uedlab.demos.imitation.command import imitate
    from uedlab.demos.pipelines.running import run_pipeline
    from uedlab.demos.playing import play_episode
    from uedlab.demos.replay import replay
    from uedlab.demos.torch_dataset import DemonstrationDataset
    from uedlab.envs.adapters.games import register_game
    from uedlab.envs.adapters.mujoco.manifest import register_mujoco
    from uedlab.envs.adapters.old_gym import FromOldGym, ToOldGym
    from uedlab.envs.domain import Domain
    from uedlab.envs.manifest import Manifest
    from uedlab.envs.registry import make_domain, register
    from uedlab.envs.vector import DesignEnv, RecallEnv, Step, VectorEnv
    from uedlab.evaluation.runner import evaluate
    from uedlab.evaluation.worst_case import cvar
    from uedlab.methods.accel import ACCEL
    from uedlab.methods.base import Arena, Cycle, Method
    from uedlab.methods.dr import DomainRandomization
    from uedlab.methods.online import Online, OnlineACCEL, OnlinePLR
    from uedlab.methods.plr import PLR
    from uedlab.methods.registry import MethodEntry, register_method
    from uedlab.models.network import ActorCritic, Network
    from uedlab.models.transitions import TransitionModel
    from uedlab.plugins import (
        register_env,
        register_jax_env,
        register_learner,
        register_network,
        register_score,
        register_vector_env,
    )
    from uedlab.probing.command import probe
    from uedlab.reports.command import report
    from uedlab.runs.export import export
    from uedlab.runs.policy import Policy, load_policy
    from uedlab.samplers.base import Sampler
    from uedlab.samplers.episodes import Episode, Evidence, Trace
    from uedlab.samplers.replay import ReplaySampler
    from uedlab.samplers.scores import LevelScore
    from uedlab.sampling.curriculum import Curriculum
    from uedlab.sampling.gymnasium_wrapper import CurriculumWrapper
    from uedlab.sampling.sb3_wrapper import CurriculumVecEnv
    from uedlab.sweeps.command import sweep
    from uedlab.sweeps.compare import compare
    from uedlab.training.callbacks import LogRow, StopAt
    from uedlab.training.loop import train
    from uedlab.util.errors import Unfinished, UserError
    from uedlab.util.sections import Section, setting
    from uedlab.version import __version__

# The public names by module. Each is imported on first use, since many need torch.
_NAMES = {
    "algos.policy_gradient": "A2C PPO",
    "algos.auxiliary": "AuxiliaryLoss Outputs",
    "algos.batch": "Batch",
    "algos.learner": "Learner",
    "algos.registry": "LearnerEntry",
    "algos.rollout": "Rollout",
    "arguments": "LearnerSettings",
    "util.sections": "Section setting",
    "demos.collect": "collect",
    "demos.episodes": "Demonstration",
    "demos.experts.catalog": "experts register_expert",
    "demos.formats": "convert open_dataset",
    "demos.frames": "export_frames",
    "demos.imitation.command": "imitate",
    "demos.pipelines.running": "run_pipeline",
    "demos.playing": "play_episode",
    "demos.replay": "replay",
    "demos.torch_dataset": "DemonstrationDataset",
    "envs.domain": "Domain",
    "envs.adapters.games": "register_game",
    "envs.manifest": "Manifest",
    "envs.adapters.mujoco.manifest": "register_mujoco",
    "envs.adapters.old_gym": "FromOldGym ToOldGym",
    "envs.registry": "make_domain register",
    "envs.vector": "DesignEnv RecallEnv Step VectorEnv",
    "evaluation.runner": "evaluate",
    "evaluation.worst_case": "cvar",
    "methods.accel": "ACCEL",
    "methods.base": "Arena Cycle Method",
    "methods.dr": "DomainRandomization",
    "methods.online": "Online OnlineACCEL OnlinePLR",
    "methods.plr": "PLR",
    "methods.registry": "MethodEntry register_method",
    "models.network": "ActorCritic Network",
    "models.transitions": "TransitionModel",
    "plugins": "register_env register_jax_env register_learner register_network register_score "
    "register_vector_env",
    "probing.command": "probe",
    "reports.command": "report",
    "runs.export": "export",
    "runs.policy": "Policy load_policy",
    "sampling.curriculum": "Curriculum",
    "samplers.episodes": "Episode Evidence Trace",
    "sampling.gymnasium_wrapper": "CurriculumWrapper",
    "samplers.scores": "LevelScore",
    "samplers.replay": "ReplaySampler",
    "samplers.base": "Sampler",
    "sampling.sb3_wrapper": "CurriculumVecEnv",
    "sweeps.command": "sweep",
    "sweeps.compare": "compare",
    "training.callbacks": "LogRow StopAt",
    "training.loop": "train",
    "util.errors": "Unfinished UserError",
    "version": "__version__",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
# `from uedlab import *` must work without Stable-Baselines3.
__all__ = sorted(_MODULES.keys() - {"CurriculumVecEnv"})


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'uedlab' has no attribute {name!r}")
    return load(f"uedlab.{_MODULES[name]}:{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# Gymnasium needs the domains' ids now. Methods, scores and learners register on first use.
register_built_in()
domains.discover()
