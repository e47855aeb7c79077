import zipfile
from pathlib import Path

import gymnasium
import huggingface_hub
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import uedlab


def saved(kind, env, path="model.zip", **options):
    model = kind("MlpPolicy", env, seed=0, device="cpu", **options)
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.save(path)
    return model


def agrees(model, store, prepare=np.asarray):
    for episode in store:
        wanted, _ = model.predict(
            prepare(episode.observations["observation"][:-1]), deterministic=True
        )
        np.testing.assert_allclose(episode.actions, wanted, atol=1e-4)
    return len(store) > 0


@pytest.mark.parametrize(
    ("kind", "env_name"),
    [
        (sb3.PPO, "CartPole-v1"),
        (sb3.PPO, "Pendulum-v1"),
        (sb3.A2C, "FrozenLake-v1"),
        (sb3.DQN, "Acrobot-v1"),
    ],
)
def test_a_default_mlp_needs_no_unpickling(kind, env_name, monkeypatch):
    model = saved(kind, env_name)
    monkeypatch.setattr("cloudpickle.loads", None)
    assert agrees(
        model, uedlab.collect("model.zip", env_name=env_name, episodes=2, out="d", num_workers=1)
    )


@pytest.mark.parametrize(
    ("kind", "options"),
    [(sb3.SAC, {"buffer_size": 9}), (sb3.PPO, {"policy_kwargs": {"activation_fn": torch.nn.ELU}})],
)
def test_any_other_needs_trust(kind, options):
    model = saved(kind, "Pendulum-v1", **options)
    flags = {"env_name": "Pendulum-v1", "episodes": 1, "out": "d"}
    with pytest.raises(uedlab.UserError, match="--trust_pickle"):
        uedlab.collect("model.zip", **flags)
    assert agrees(model, uedlab.collect("model.zip", **flags, trust_pickle=True))


def test_its_normalisation_is_applied():
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
    model = saved(sb3.PPO, env)
    env.obs_rms.mean[:] = 2
    env.save("vec_normalize.pkl")
    flags = {"env_name": "Pendulum-v1", "episodes": 1, "out": "d"}
    with pytest.raises(uedlab.UserError, match="comes with vec_normalize"):
        uedlab.collect("model.zip", **flags)
    assert agrees(model, uedlab.collect("model.zip", **flags, trust_pickle=True), env.normalize_obs)


def test_a_registered_expert_comes_from_the_hub(monkeypatch):
    def download(repo, name):
        if (repo, name) != ("sb3/ppo-CartPole-v1", "ppo-CartPole-v1.zip"):
            raise huggingface_hub.errors.EntryNotFoundError(name)
        return str(Path("model.zip").absolute())

    model = saved(sb3.PPO, "CartPole-v1")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(uedlab.Unfinished, match="threshold is 500"):
        uedlab.collect("ppo-CartPole-v1", episodes=1, out="a", num_workers=1)
    assert agrees(
        model, uedlab.collect("sb3/ppo-CartPole-v1", env_name="CartPole-v1", episodes=1, out="b")
    )
    with pytest.raises(uedlab.UserError, match="hub repo sb3/other"):
        uedlab.collect("sb3/other", env_name="CartPole-v1", out="c")


def test_a_model_that_does_not_fit_is_refused():
    saved(sb3.PPO, "CartPole-v1")
    with pytest.raises(uedlab.UserError, match="cannot play Acrobot"):
        uedlab.collect("model.zip", env_name="Acrobot-v1", out="d")
    zipfile.ZipFile("other.zip", "w").close()
    with pytest.raises(uedlab.UserError, match="as a Stable-Baselines3 model"):
        uedlab.collect("other.zip", env_name="CartPole-v1", out="d")
