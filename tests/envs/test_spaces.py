"""Spaces of every kind: what the default network makes of them, and what `Policy.act` gives."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete
from support import close

import uedlab
from uedlab.envs.conversion import Conversion
from uedlab.envs.registry import student_network_name
from uedlab.models.distributions import RoundedLogistic, ScaledGaussian
from uedlab.models.towers import FittedTowers
from uedlab.util.sections import Settings

ID, TWO, UNIT = "Spaces-v0", Discrete(2), Box(-1, 1, (2,))
SMALL = {"env_name": ID, "num_workers": 1, "num_steps": 16, "num_mini_batch": 2}


class Sampled(gymnasium.Env):
    def __init__(self, observation_space, action_space, reward=lambda _: 0):
        self.observation_space, self.action_space = observation_space, action_space
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), self.reward(action), True, False, {}


@pytest.fixture
def register(monkeypatch):
    def register(*arguments, kind=Sampled):
        spec = gymnasium.envs.registration.EnvSpec(ID, lambda: kind(*arguments))
        monkeypatch.setitem(gymnasium.registry, ID, spec)
        return kind(*arguments)

    return register


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Tuple([TWO, spaces.Dict(a=UNIT, b=spaces.Text(5))]), Box(90, 99, (2, 2), float)),
        (spaces.Tuple([UNIT]), Box(-4, 4, (2,), np.int32)),
        (spaces.OneOf([TWO, UNIT]), Box(0, 999, (), np.uint16)),
        (pixels(2, 16, 20, 3), spaces.MultiBinary((2, 2))),
        (spaces.MultiBinary((40, 40)), spaces.MultiDiscrete([[2, 3]], np.uint8, start=[[5, 1]])),
        (Box(0, np.inf, (3, 20, 20), float), spaces.Dict(a=Discrete(3, start=4), b=TWO)),
        (TWO, spaces.Tuple([Discrete(3, start=-1), UNIT, spaces.MultiBinary(2)])),
        (spaces.Text(5), spaces.OneOf([TWO, UNIT])),
        (Box(0, 1, (2,), bool), Box(-np.inf, -5, (1,), np.float16)),
    ],
)
def test_a_trained_policy_speaks_the_envs_own_spaces(register, observations, actions):
    env = register(observations, actions)
    flags = SMALL | {"num_processes": 2, "num_steps": 2, "num_env_steps": 4, "ppo_epoch": 1}
    policy = uedlab.load_policy(uedlab.train(**flags, network=student_network_name(ID, SMALL)))
    for seed in range(10):
        action = policy.act(env.reset(seed=seed)[0], deterministic=seed == 0)
        assert actions.contains(action)
        assert getattr(action, "dtype", actions.dtype) == actions.dtype


def test_the_policy_counts_steps_for_babyai():
    pytest.importorskip("minigrid")
    domain = uedlab.make_domain("BabyAI-GoToObj-v0")
    network = uedlab.envs.registry.make_network(domain, domain.make_env(1))
    own, told = (uedlab.Policy(network, domain.settings) for _ in range(2))
    seen = gymnasium.make(domain.env_id).reset(seed=0)[0]
    for step in range(3):
        assert own.act(seen) == told.act(seen | {"step": step})
    assert torch.equal(own._actor.hidden_state, told._actor.hidden_state)


@pytest.mark.parametrize(
    ("observations", "actions"),
    [(spaces.Sequence(TWO), TWO), (spaces.Graph(UNIT, TWO), TWO), (TWO, spaces.Text(3))],
)
def test_spaces_of_no_fixed_size_are_refused(observations, actions):
    with pytest.raises(uedlab.UserError, match="is not supported"):
        Conversion(observations, actions)


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (pixels(64, 64, 3), Box(-2, 2, (1,))),
        (Box(0, 1, (10, 10, 4), bool), Box(0, np.inf, (1,))),
        (Box(-np.inf, np.inf, (64, 24)), Box(-0.4, 0.4, (1,))),
        (spaces.Dict(eye=pixels(4, 64, 64)), TWO),
        (pixels(16, 64, 64), TWO),
        (pixels(8, 8, 3), TWO),
        (Box(0, 1, (64, 64, 1), np.uint8), TWO),
        (Box(0, 1, (64, 64)), TWO),
        (TWO, Box(0, 100, (1,))),
        (TWO, Box(-0.01, 0.01, (1,))),
        (TWO, Box(20, np.inf, (1,))),
    ],
)
def test_any_spaces_get_the_general_network_unless_another_is_named(
    register, observations, actions
):
    register(observations, actions)
    assert student_network_name(ID, {}) == "general"
    assert student_network_name(ID, {"network": "towers"}) == "towers"


def test_every_layout_and_type_of_an_image_reads_alike():
    frames = np.random.default_rng(0).integers(2, size=(1, 4, 24, 20))

    def features(images, high, dtype):
        torch.manual_seed(0)
        space = spaces.Dict(eye=Box(0, high, images.shape[1:], dtype))
        network = FittedTowers(space, TWO, Settings())
        return network.encode(network.inputs({"eye": (images * high).astype(dtype)})).detach()

    stacked = frames.reshape(1, 2, 2, 24, 20).transpose(0, 1, 3, 4, 2)
    for other in ((frames.transpose(0, 2, 3, 1), 1, float), (stacked, 1, bool)):
        close(features(*other), features(frames, 255, np.uint8))


def test_scaled_draws_cover_the_box_and_score_as_standard_ones():
    distribution, parameters = ScaledGaussian(Box(100, 300, (1,))), np.zeros((4000, 2), np.float32)
    drawn = distribution.sample(parameters, np.random.default_rng(0))
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [200, 100], rtol=0.05)
    log_prob, _ = distribution.evaluate(torch.zeros(1, 2), torch.tensor([[300.0]]))
    close(log_prob, [-0.5 - np.log(2 * np.pi) / 2])


def test_whole_numbers_are_drawn_as_often_as_they_are_scored():
    distribution = RoundedLogistic(Box(10, 60, (1,), np.int32))
    parameters = np.tile(np.float32([0.4, -0.5]), (50_000, 1))
    drawn = distribution.sample(parameters, np.random.default_rng(0))
    log_probs, _ = distribution.evaluate(
        torch.tensor(parameters[:51]), torch.arange(10, 61)[:, None]
    )
    assert log_probs.exp().sum() == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(np.bincount(drawn[:, 0] - 10) / 50_000, log_probs.exp(), atol=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("actions", "best", "tolerance"),
    [
        (Box(100, 200, (1,)), 180, 10),
        (Box(-0.01, 0.002, (1,), float), -0.007, 0.0012),
        (Box(50, np.inf, (1,)), 60, 2),
        (Box(0, 1000, (1,), np.int64), 800, 100),
        (Box(-4, 4, (1,), np.int8), 3, 0),
    ],
)
def test_actions_of_any_bounds_are_learned(register, actions, best, tolerance):
    register(TWO, actions, lambda action: -abs(float(action[0]) - best))
    run = uedlab.train(**SMALL, num_env_steps=8192, network=student_network_name(ID, SMALL))
    assert abs(uedlab.load_policy(run).act(0, deterministic=True)[0] - best) <= tolerance


class Patch(Sampled):
    """The brighter half of the picture says which action pays."""

    def reset(self, *, seed=None, options=None):
        rng, space = np.random.default_rng(seed), self.observation_space
        self.side = rng.integers(2)
        picture = rng.uniform(0.4, 0.55, space.shape)
        np.split(picture, 2, int(np.argmax(space.shape)))[self.side][:] += 0.3
        picture = picture > 0.53 if space.dtype == bool else picture * space.high
        self.picture = picture.astype(space.dtype)
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.side), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "images",
    [
        pixels(48, 48),
        pixels(2, 32, 32, 3),
        pixels(8, 8, 3),
        Box(0, 255, (3, 32, 32)),
        Box(0, 1, (32, 32, 2), bool),
    ],
)
def test_images_in_any_layout_are_learned(register, images):
    register(images, TWO, kind=Patch)
    run = uedlab.train(**SMALL, num_env_steps=3072, network=student_network_name(ID, SMALL))
    assert run.history[-1]["train_return"] > 0.85
