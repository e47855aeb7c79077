import base64
import json
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path

import gymnasium
import huggingface_hub
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
import yaml
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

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


CAR = {"env_name": "MountainCar-v0", "episodes": 1, "max_episode_steps": 30, "out": "d"}


def normalised(statistics, path="MountainCar-v0.zip", frames=1):
    """A model, and its env as the Zoo builds it."""
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("MountainCar-v0")]), training=False)
    env.obs_rms.mean, env.obs_rms.var = np.array([-0.5, 0.0]), np.array([0.01, 0.001]) ** 2
    Path(statistics).parent.mkdir(exist_ok=True)
    env.save(statistics)
    env = VecFrameStack(env, frames)
    return saved(sb3.PPO, env, path), env


def plays_as_in(env, model, episode):
    env.seed(episode.seed)
    seen = env.reset()
    for action in episode.actions:
        assert model.predict(seen, deterministic=True)[0] == action
        seen = env.step([action])[0]
    return len(set(episode.actions)) > 1


def zoo_yaml(path, **values):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(yaml.dump(OrderedDict(values)))


@pytest.mark.parametrize(
    ("path", "statistics"),
    [
        ("MountainCar-v0.zip", "MountainCar-v0/vecnormalize.pkl"),
        ("best_model.zip", "MountainCar-v0/vecnormalize.pkl"),
        ("model.zip", "vecnormalize.pkl"),
        ("ppo_car.zip", "ppo_car_stats.pkl"),
        ("rl_model_50_steps.zip", "rl_model_vecnormalize_50_steps.pkl"),
    ],
)
def test_statistics_are_found_wherever_they_are_kept(path, statistics):
    model, env = normalised(statistics, path)
    with pytest.raises(uedlab.UserError, match=r"normalise.*--trust_pickle"):
        uedlab.collect(path, **CAR)
    assert plays_as_in(env, model, uedlab.collect(path, **CAR, trust_pickle=True)[0])


def test_another_models_statistics_are_left_alone():
    normalised("MountainCar-v0/vecnormalize.pkl")
    normalised("other_norm.pkl", "other.zip")
    Path("normals.pkl").write_bytes(pickle.dumps([0, 1]))
    model = saved(sb3.PPO, "MountainCar-v0")
    assert agrees(model, uedlab.collect("model.zip", **CAR))


def test_frames_are_stacked_after_normalising_and_afresh_in_each_episode():
    model, env = normalised("MountainCar-v0/vecnormalize.pkl", frames=3)
    zoo_yaml("MountainCar-v0/config.yml", normalize=True, frame_stack=3)
    flags = CAR | {"episodes": 2, "num_workers": 1, "trust_pickle": True}
    for episode in uedlab.collect("MountainCar-v0.zip", **flags):
        assert plays_as_in(env, model, episode)


@pytest.mark.usefixtures("own_domains")
def test_the_zoos_files_are_followed_or_named():
    saved(sb3.PPO, "Pendulum-v1", "Pendulum-v1.zip")
    zoo_yaml("Pendulum-v1/args.yml", env="Pendulum-v1", env_kwargs={"g": 2.0}, shape=(1, 2))
    zoo_yaml("Pendulum-v1/config.yml", normalize=True)
    with pytest.raises(uedlab.UserError, match=r"vecnormalize\.pkl is missing"):
        uedlab.collect("Pendulum-v1.zip", out="d")
    config = {"normalize": "dict(norm_obs=False)", "env_wrapper": "mine.Shift", "f": torch.nn.ELU}
    zoo_yaml("Pendulum-v1/config.yml", **config)
    with pytest.raises(uedlab.UserError, match="give --env_name"):
        uedlab.collect("Pendulum-v1.zip", episodes=1, out="d")
    with pytest.raises(uedlab.UserError, match=r"wrapper mine\.Shift, which Pendulum-v1 lacks"):
        uedlab.collect("Pendulum-v1.zip", env_name="Pendulum-v1", episodes=1, out="d")
    uedlab.register_env("Shifted-v0", lambda g: gymnasium.make("Pendulum-v1", g=g))
    store = uedlab.collect("Pendulum-v1.zip", env_name="Shifted-v0", episodes=1, out="d")
    assert store.environment == {"env_name": "Shifted-v0", "env_kwargs": "{g: 2.0}"}


@pytest.mark.parametrize("statistics", ["stats.pkl", "rl_model_vecnormalize_9_steps.pkl"])
def test_statistics_that_may_be_the_models_are_refused(statistics):
    normalised(statistics, "rl_model_50_steps.zip")
    with pytest.raises(uedlab.UserError, match=f"{statistics} holds a VecNormalize"):
        uedlab.collect("rl_model_50_steps.zip", **CAR, trust_pickle=True)


def test_a_model_that_remembers_a_normaliser_needs_it():
    model, env = normalised("elsewhere/stats.pkl")
    model.set_env(env)
    model._setup_learn(1)
    model.save("model.zip")
    with pytest.raises(uedlab.UserError, match="trained under a VecNormalize"):
        uedlab.collect("model.zip", **CAR)


def test_spaces_of_old_gym_load_in_the_model_and_its_statistics():
    def aged(data):
        return data.replace(b"cgymnasium.spaces", b"cgym.spaces")

    model, env = normalised("vec_normalize.pkl", "new.zip")
    Path("vec_normalize.pkl").write_bytes(aged(pickle.dumps(env.venv, 2)))
    with zipfile.ZipFile("new.zip") as new, zipfile.ZipFile("old.zip", "w") as old:
        data = json.loads(new.read("data"))
        for name in ("observation_space", "action_space"):
            getattr(model, name).seed(0)
            dump = aged(pickle.dumps(getattr(model, name), 2))
            dump = dump.replace(b"cnumpy.random._pickle", b"cgym.utils.seeding")
            data[name][":serialized:"] = base64.b64encode(dump).decode()
        for name in new.namelist():
            old.writestr(name, json.dumps(data) if name == "data" else new.read(name))
    assert plays_as_in(env, model, uedlab.collect("old.zip", **CAR, trust_pickle=True)[0])


def test_a_failed_download_is_not_a_missing_file(monkeypatch):
    def download(repo, name):
        if name != "x.zip":
            raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")
        return str(Path("model.zip").absolute())

    model = saved(sb3.PPO, "MountainCar-v0")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    with pytest.raises(uedlab.UserError, match=r"vec_normalize\.pkl.*no connection"):
        uedlab.collect("hf://a/x", **CAR)
    known_to_be_absent = object()
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: known_to_be_absent)
    assert agrees(model, uedlab.collect("hf://a/x", **CAR))


def test_a_dataset_goes_on_with_the_same_weights_whatever_their_name():
    model = saved(sb3.PPO, "MountainCar-v0")
    uedlab.collect("model.zip", **CAR)
    model.save("renamed.zip")
    assert len(uedlab.collect("renamed.zip", **CAR | {"episodes": 2})) == 2
    model.policy.value_net.bias.data += 1
    model.save("renamed.zip")
    with pytest.raises(uedlab.UserError, match="--expert has changed"):
        uedlab.collect("renamed.zip", **CAR | {"episodes": 3})
