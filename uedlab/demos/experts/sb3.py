"""Stable-Baselines3 models. A default MLP is rebuilt from its weights, which runs no code."""

import base64
import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from uedlab.algos.policies import LanePolicy, Sb3Policy
from uedlab.demos.episodes import damage_explained
from uedlab.demos.experts.base import network_in
from uedlab.demos.experts.zoo import SavedModel
from uedlab.demos.fingerprints import digest
from uedlab.demos.settings import ExpertSettings
from uedlab.envs.adapters.gymnasium_ids.registration import registered_id
from uedlab.envs.domain import Domain
from uedlab.envs.nesting import BARE, flattened, nested
from uedlab.envs.registry import domains, manifest_for
from uedlab.envs.vector import Observations, VectorEnv
from uedlab.models.mlp import flat_features, flat_size
from uedlab.models.network import Inputs, Network
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.sections import Settings

# Where the layers from observation to action are, in the order in which they run.
_LAYERS = {
    "ppo": ("mlp_extractor.shared_net.", "mlp_extractor.policy_net.", "action_net."),
    "dqn": ("q_net.q_net.",),
}
# Options that leave the forward pass as it is, or show in the weights.
_HARMLESS = {"net_arch", "log_std_init", "ortho_init", "optimizer_class", "optimizer_kwargs"}
# Acting needs no schedule and no replay buffer, and those of other versions may not load.
_UNNEEDED: dict[str, Any] = {
    **dict.fromkeys(("learning_rate", "lr_schedule", "clip_range", "exploration_schedule"), 0.0),
    **dict.fromkeys(("clip_range_vf", "replay_buffer_class", "action_noise")),
    "buffer_size": 1,
    "optimize_memory_usage": False,
    "replay_buffer_kwargs": {},
}


def unpickled(data: bytes) -> Any:
    """Runs any code, so call it only with `--trust_pickle`. Spaces must be seeded afresh."""
    return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("gym.utils.seeding", "numpy.random")):
            return _Dropped
        if module.startswith("gym.spaces"):
            module = "gymnasium" + module.removeprefix("gym")
        return super().find_class(module, name)


class _Dropped:
    """In place of a space's random generator, whose pickle differs between versions."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _contents(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A model's settings and its policy's weights. Nothing is unpickled."""
    with damage_explained(f"{path} as a Stable-Baselines3 model"), zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        data["policy_module"] = data["policy_class"].get("__module__", "")
        return data, torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)


def fingerprint(model: SavedModel) -> str:
    """Of its weights, and of all that changes its input."""
    statistics = model.statistics and model.statistics.read_bytes()
    return digest(_contents(model.path)[1], statistics, model.frame_stack)


def _require_its_inputs(model: SavedModel, data: dict[str, Any], env_id: str) -> None:
    """Refuse a model that would not see what it saw in training."""
    # Off-policy models keep this observation with or without a `VecNormalize`.
    had_normalizer = "gae_lambda" in data and data.get("_last_original_obs") is not None
    if had_normalizer and not (model.statistics or model.has_config):
        raise UserError(
            f"{model.path} was trained under a VecNormalize, whose file is missing. Put it beside "
            "the model as vec_normalize.pkl. If it normalised only rewards, a config.yml with "
            "`normalize: false` will do."
        )
    if model.wrappers and not _may_include_wrappers(env_id, model.wrapped_id):
        raise UserError(
            f"{model.path} was trained with the wrapper {' and '.join(model.wrappers)}, which "
            f"{env_id} lacks. Give an --env_name that includes it; see `uedlab.register_env`."
        )


def _may_include_wrappers(env_id: str, wrapped_id: str | None) -> bool:
    """Only an id that the user made can. What it includes is then the user's word."""
    if domains.source(manifest_for(env_id).name):
        return True
    spec = gymnasium.registry.get(registered_id(env_id))
    if spec is None:
        return False
    is_stock = str(spec.entry_point).startswith("gymnasium.") or spec.id == wrapped_id
    return bool(spec.additional_wrappers) or callable(spec.entry_point) or not is_stock


def load(
    model: SavedModel,
    options: ExpertSettings,
    algorithm: str | None,
    domain: Domain,
    env: VectorEnv,
) -> LanePolicy:
    data, weights = _contents(path := model.path)
    _require_its_inputs(model, data, domain.env_id)
    module = data["policy_module"]
    guess = next((name for name in ("dqn", "sac", "td3") if f".{name}." in module), None)
    algorithm = algorithm or guess or ("ppo" if "clip_range" in data else "a2c")
    seen = _stacked_space(env.observation_space, model.frame_stack)
    if options.trust_pickle:
        unpickled_model = _unpickled_model(env, seen, path, data, algorithm)
        return _Preprocessed(Sb3Policy(unpickled_model, options.greedy), model, env)
    unusual = {key for key in data.get("policy_kwargs", {}) if key[0] != ":"} - _HARMLESS
    kind = "ppo" if algorithm == "a2c" else algorithm
    statistics = model.statistics and model.statistics.name
    reasons = {
        f"comes with {statistics} to normalise its input": statistics,
        f"sets {', '.join(sorted(unusual))}": unusual,
        "is not a default MLP of PPO, A2C or DQN": kind not in _LAYERS
        or not module.startswith("stable_baselines3.")
        or data.get("use_sde")
        or list(env.observation_space) != [BARE]
        or len(env.observation_space[BARE].shape or ()) > 2
        or any("features_extractor" in name for name in weights),
    }
    for reason in filter(reasons.get, reasons):
        raise UserError(
            f"{path} {reason}, so it has to be unpickled, which can run any code. If you trust "
            "it, give --trust_pickle."
        )
    if kind == "dqn" and not options.greedy:
        raise UserError("a DQN has no distribution to sample. For noise, give --epsilon.")
    network = _DefaultMLP(seen, env.action_space, weights, kind)
    if not network.fits:
        raise UserError(f"{path} cannot play {domain.env_id}: its observations or actions differ.")
    return _Preprocessed(network_in(env, network, options.greedy), model, env)


def _stacked_space(seen: spaces.Dict, count: int) -> spaces.Dict:
    if count == 1:
        return seen
    parts: dict[str, spaces.Space] = {}
    for name, part in seen.items():
        if not (isinstance(part, spaces.Box) and part.shape):
            raise UserError(f"the expert's frame_stack needs Box observations, not {part}.")
        low = np.tile(part.low, count)
        high = np.tile(part.high, count)
        parts[name] = spaces.Box(low, high, dtype=low.dtype.type)
    return spaces.Dict(parts)


class _Preprocessed(LanePolicy):
    """Normalises, then stacks, as the Zoo does. An episode's stack starts as zeros."""

    def __init__(self, policy: LanePolicy, model: SavedModel, env: VectorEnv) -> None:
        self._policy = policy
        self._count = model.frame_stack
        self._stacks: Observations = {}
        self._normalizer = None
        if model.statistics:
            with damage_explained(str(model.statistics)):
                self._normalizer = unpickled(model.statistics.read_bytes())
                shapes = env.observation_space.items()
                self._normalised({k: np.zeros((1, *(part.shape or ()))) for k, part in shapes})

    def _normalised(self, seen: Observations) -> Observations:
        return flattened(self._normalizer.normalize_obs(nested(seen))) if self._normalizer else seen

    def act(
        self, observations: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        seen = self._normalised(observations)
        if self._count == 1:
            return self._policy.act(seen, starts, rng)
        for name, rows in seen.items():
            stack = self._stacks.get(name, np.tile(rows, self._count))
            stack[starts] = 0
            self._stacks[name] = np.concatenate([stack[..., rows.shape[-1] :], rows], axis=-1)
        return self._policy.act(self._stacks, starts, rng)


class _DefaultMLP(Network):
    def __init__(
        self, seen: spaces.Dict, acted: spaces.Space, weights: dict[str, Tensor], kind: str
    ) -> None:
        super().__init__(seen, acted, Settings())
        self._layers = [
            (weights[name], weights[name.removesuffix("weight") + "bias"])
            for prefix in _LAYERS[kind]
            for name in weights
            if name.startswith(prefix) and name.endswith("weight")
        ]
        self._activation = torch.relu if kind == "dqn" else torch.tanh
        self._log_std = weights.get("log_std", torch.empty(0))
        self.fits = (
            bool(self._layers)
            and self._layers[0][0].shape[1] == flat_size(seen.spaces)
            and len(self._layers[-1][1]) + len(self._log_std) == self.policy_size
        )

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def prepare(self, observations: Any) -> dict[str, np.ndarray]:
        return {BARE: flat_features(self.observation_space.spaces, observations)}

    def step(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = inputs[BARE]
        for layer in self._layers[:-1]:
            features = self._activation(functional.linear(features, *layer))
        outputs = functional.linear(features, *self._layers[-1])
        policy = torch.cat([outputs, self._log_std.expand(len(outputs), -1)], dim=1)
        return policy, state.sum(dim=1), state


def _unpickled_model(
    env: VectorEnv, seen: spaces.Dict, path: Path, data: dict[str, Any], algorithm: str
) -> Any:
    with needs_extra("--trust_pickle", "stable-baselines3"):
        import stable_baselines3
    with damage_explained(f"{path} as a Stable-Baselines3 model"):
        saved_spaces = {
            name: unpickled(base64.b64decode(data[name][":serialized:"]))
            for name in ("observation_space", "action_space")
        }
        for space in saved_spaces.values():
            space.seed(0)
        kind = getattr(stable_baselines3, algorithm.upper())
        model = kind.load(path, device="cpu", custom_objects=_UNNEEDED | saved_spaces)
    expected = model.observation_space, model.action_space
    offered = nested(seen.spaces, of_spaces=True), env.action_space
    if [*map(spaces.flatdim, expected)] != [*map(spaces.flatdim, offered)]:
        raise UserError(f"{path} is for other observations or actions: {expected}.")
    return model
