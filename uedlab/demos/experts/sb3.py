"""Stable-Baselines3 models. A default MLP is rebuilt from its weights, which runs no code."""

import io
import json
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from uedlab.demos.episodes import damage_explained
from uedlab.demos.experts.base import Expert, NetworkExpert
from uedlab.demos.formats.hugging_face import HUB
from uedlab.demos.settings import ExpertSettings
from uedlab.envs.domain import Domain
from uedlab.envs.nesting import BARE, nested
from uedlab.envs.vector import Observations, VectorEnv
from uedlab.models.mlp import flat_features, flat_size
from uedlab.models.network import Inputs, Network
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.settings import Settings

_STATISTICS = "vec_normalize.pkl"
# Where the layers from observation to action are, in the order in which they run.
_LAYERS = {
    "ppo": ("mlp_extractor.shared_net.", "mlp_extractor.policy_net.", "action_net."),
    "dqn": ("q_net.q_net.",),
}
# Options that leave the forward pass as it is, or show in the weights.
_HARMLESS = {"net_arch", "log_std_init", "ortho_init", "optimizer_class", "optimizer_kwargs"}


def download(name: str) -> Path:
    """The repo `owner/x` holds `x.zip`, and maybe its normalisation."""
    repo = name.removeprefix(HUB)
    with needs_extra("an expert from the hub", "huggingface_hub"):
        import huggingface_hub as hub
    with damage_explained(f"the hub repo {repo}"):
        path = hub.hf_hub_download(repo, f"{Path(repo).name}.zip")
        with suppress(hub.errors.EntryNotFoundError):
            hub.hf_hub_download(repo, _STATISTICS)
    return Path(path)


def load(
    path: Path, options: ExpertSettings, algorithm: str | None, domain: Domain, env: VectorEnv
) -> Expert:
    with damage_explained(f"{path} as a Stable-Baselines3 model"), zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        module = data["policy_class"].get("__module__", "")
        guess = next((one for one in ("dqn", "sac", "td3") if f".{one}." in module), None)
        algorithm = algorithm or guess or ("ppo" if "clip_range" in data else "a2c")
        if options.trust_pickle:
            return _Unpickled(env, path, algorithm, options.greedy)
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
    unusual = {key for key in data.get("policy_kwargs", {}) if key[0] != ":"} - _HARMLESS
    kind = "ppo" if algorithm == "a2c" else algorithm
    reasons = {
        f"comes with {_STATISTICS}": path.with_name(_STATISTICS).exists(),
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
    network = _DefaultMLP(env, weights, kind)
    if not network.fits:
        raise UserError(f"{path} cannot play {domain.env_id}: its observations or actions differ.")
    return NetworkExpert(env, network, options.greedy)


class _DefaultMLP(Network):
    def __init__(self, env: VectorEnv, weights: dict[str, Tensor], kind: str) -> None:
        super().__init__(env.observation_space, env.action_space, Settings())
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
            and self._layers[0][0].shape[1] == flat_size(env.observation_space.spaces)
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


class _Unpickled(Expert):
    def __init__(self, env: VectorEnv, path: Path, algorithm: str, greedy: bool) -> None:
        super().__init__(env)
        with needs_extra("--trust_pickle", "stable-baselines3"):
            import stable_baselines3
        # Schedules pickled by another Python cannot be read, and acting needs none.
        unneeded = {"learning_rate": 0.0, "lr_schedule": 0.0, "clip_range": 0.0, "buffer_size": 1}
        kind = getattr(stable_baselines3, algorithm.upper())
        self._model = kind.load(path, device="cpu", custom_objects=unneeded)
        theirs = self._model.observation_space, self._model.action_space
        ours = nested(env.observation_space.spaces, of_spaces=True), env.action_space
        if [*map(spaces.flatdim, theirs)] != [*map(spaces.flatdim, ours)]:
            raise UserError(f"{path} is for other observations or actions: {theirs}.")
        statistics = path.with_name(_STATISTICS)
        self._normalizer = pickle.loads(statistics.read_bytes()) if statistics.exists() else None
        self._greedy, self._state = greedy, None

    def act(self, seen: Observations, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        batch = nested(seen)
        batch = self._normalizer.normalize_obs(batch) if self._normalizer else batch
        if not self._greedy:  # it draws from the global generators
            seed = int(rng.integers(2**32))
            torch.manual_seed(seed)
            np.random.seed(seed)
            self._model.action_space.seed(seed)
        actions, self._state = self._model.predict(batch, self._state, starts, self._greedy)
        return actions
