"""An exported policy runs without uedlab and acts as the policy does."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import tiny

import uedlab
from uedlab.models.mlp import MLP
from uedlab.models.registry import networks
from uedlab.runs.export import in_own_units

SHORT = {"num_envs": 2, "num_steps": 4, "num_mini_batch": 1, "num_env_steps": 16, "num_workers": 1}
SHORT |= {"test_interval": 0, "screenshot_interval": 0, "num_threads": 1}
slow = pytest.mark.slow
WITHOUT_UEDLAB = """
import sys
sys.modules["uedlab"] = None
import numpy as np
episode, path = dict(np.load("episode.npz")), sys.argv[1]
wanted, state = episode.pop("policy"), episode.pop("first_state")
if path.endswith(".onnx"):
    import onnxruntime
    session = onnxruntime.InferenceSession(path)
    name = "hidden_state" if "state" in episode else "state"
    step = lambda seen, state: session.run(None, {**seen, name: state})
else:
    import torch
    module = torch.export.load(path).module()
    tensor = torch.as_tensor
    step = lambda seen, state: module({k: tensor(v) for k, v in seen.items()}, tensor(state))
for t, logits in enumerate(wanted):
    policy, state, *_ = step({name: rows[t] for name, rows in episode.items()}, state)
    assert np.abs(np.asarray(policy) - logits).max() < 1e-4, t
"""


@torch.no_grad()
def assert_matches(run, path):
    policy, rng = uedlab.load_policy(run), np.random.default_rng(5)
    network, domain = (
        policy.network,
        uedlab.make_domain(policy.settings["env_name"], policy.settings),
    )
    with closing(domain.make_env(1)) as env:
        seen, state, steps, done = (
            env.reset(np.arange(1), domain.generate(1, rng)),
            network.initial_state(1),
            [],
            False,
        )
        while not done:
            logits, _, state = network.step(network.inputs(seen), state)
            steps.append({**seen, "policy": in_own_units(network, logits).numpy()})
            seen, *_ = step = env.step(network.choose(logits, rng))
            done = step.done[0]
    episode = {name: np.stack([step[name] for step in steps]) for name in steps[0]}
    np.savez("episode.npz", first_state=network.initial_state(1).numpy(), **episode)
    subprocess.run([sys.executable, "-c", WITHOUT_UEDLAB, path], check=True)


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("pretrained:keymaze", "onnx"),
        ({"env_name": "Pendulum-v1"}, "pt2"),
        *(
            pytest.param(source, kind, marks=slow)
            for kind in ("onnx", "pt2")
            for source in (
                "pretrained:maze",
                {"preset": "mg_60b_uni_dr"},
                {"env_name": "FrozenLake-v1", "recurrent_agent": True, "recurrent_arch": "lstm"},
                {"env_name": "Blackjack-v1", "network": "mlp"},
                {"env_name": "MiniGrid-Fetch-5x5-N2-v0"},
                {"env_name": "ALE/Pong-v5", "max_episode_steps": 50},
                {"preset": "walker_dr", "carry_episodes": False},
                {"preset": "walker_dr"},
                {"preset": "car_fast"},
                {"preset": "cr_dr"},
            )
        ),
    ],
    ids=str,
)
def test_the_file_matches_the_policy_over_an_episode(source, kind, cli):
    pytest.importorskip("onnxruntime")
    run = source if isinstance(source, str) else uedlab.train(**source, **SHORT).path
    status, output, notices = cli("export", run, f"--out=policy.{kind}")
    assert (status, notices) == (0, "") and "out new_" in output
    assert_matches(run, f"policy.{kind}")
    for folder in (Path(uedlab.__file__).parents[1], Path(torch.__file__).parent):
        assert str(folder).encode() not in Path(f"policy.{kind}").read_bytes()
    assert "already exists" in cli("export", run, f"--out=policy.{kind}")[2]


class PreparesInNumPy(MLP):
    def feature_size(self):
        return 75

    def prepare(self, observations):
        return {"features": np.sqrt(observations["image"].reshape(-1, 75).astype(np.float32))}


class Counts(MLP):
    calls = 0

    def heads(self, memory, inputs):
        self.calls += 1
        logits, values = super().heads(memory, inputs)
        return logits + self.calls, values


class Branches(MLP):
    def encode(self, inputs):
        return super().encode(inputs) * (2 if inputs["features"].sum() > 9 else 1)


@pytest.mark.parametrize("kind", [pytest.param(PreparesInNumPy, marks=slow), Counts, Branches])
def test_a_users_network_is_exported_rightly_or_refused(kind, monkeypatch):
    monkeypatch.setitem(networks._values, "mine", kind)
    run = uedlab.train(**tiny(network="mine", num_env_steps=96))
    if kind is PreparesInNumPy:
        return assert_matches(run, uedlab.export(run, "policy.pt2"))
    with pytest.raises(uedlab.UserError, match="the network mine cannot be exported"):
        uedlab.export(run, "policy.pt2")
    assert not Path("policy.pt2").exists()


def test_an_unknown_kind_of_file_is_refused(cli):
    assert ".onnx or .pt2" in cli("export", "pretrained:maze", "--out=policy.pt")[2]


class Still(gymnasium.Env):
    observation_space = spaces.Dict(policy=spaces.Box(-9, 9, (2,)))

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"policy": self.np_random.uniform(-9, 9, 2)}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


class Masking(MLP):
    def heads(self, memory, inputs):
        logits, values = super().heads(memory, inputs)
        return logits.masked_fill(torch.arange(3) == 0, -torch.inf), values


@pytest.mark.parametrize(
    ("space", "network", "kind"),
    [
        (spaces.Box(200, 800, (2,)), None, "pt2"),
        (spaces.Box(-0.5, 0.5, (2,)), "towers", "pt2"),
        (spaces.Box(0, 500, (2,), int), None, "pt2"),
        (spaces.Discrete(3, start=5), "masking", "onnx"),
        (spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(2, 4, (2,))]), None, "pt2"),
    ],
    ids=str,
)
@pytest.mark.usefixtures("own_domains")
def test_the_file_gives_the_action_that_the_environment_takes(space, network, kind, monkeypatch):
    runtime = pytest.importorskip("onnxruntime")
    monkeypatch.setitem(networks._values, "masking", Masking)
    uedlab.register_env("Still-v0", lambda: Still(space))
    run = uedlab.train(env_name="Still-v0", network=network, **SHORT)
    path, policy = uedlab.export(run, f"policy.{kind}"), uedlab.load_policy(run)
    seen, state = np.float32([[8, -3]]), policy.network.initial_state(1)
    if kind == "onnx":
        session = runtime.InferenceSession(path)
        first, _, *actions = session.run(None, {"policy": seen, "state": state.numpy()})
    else:
        first, _, *actions = torch.export.load(path).module()({"policy": torch.tensor(seen)}, state)
    given = np.hstack([one[0] for one in actions]) if actions else first[0, :2]
    wanted = policy.act({"policy": seen[0]}, deterministic=True)
    np.testing.assert_allclose(
        given, np.hstack([*wanted] if type(wanted) is tuple else [wanted]), 1e-5
    )
