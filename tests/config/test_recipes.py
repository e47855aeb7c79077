"""What a run starts from: the general recipe, a domain's, and the presets that they imply."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import uedlab
from uedlab.arguments import LearnerSettings, NetworkSettings, RolloutSettings
from uedlab.envs.boxes import BoxDomain
from uedlab.envs.registry import domains
from uedlab.training.resolve import resolve

STUDENT = [*NetworkSettings.model_fields, *LearnerSettings.model_fields]
CARRYING = ("online_plr", "plr", "robust_plr", "parallel_plr", "sfl")


class Dial(uedlab.VectorEnv):
    """For ten steps, it pays `prize` for the action that matches the sign of what it shows."""

    saved, saves_episodes = ("shown", "steps"), True

    def __init__(self, lanes, prize):
        super().__init__(lanes)
        self.observation_space = spaces.Dict(shown=spaces.Box(-1, 1, (1,)))
        self.action_space, self.prize = spaces.Discrete(2), prize
        self.shown, self.steps = np.zeros((lanes, 1), np.float32), np.zeros(lanes, int)

    def reset(self, lanes, levels):
        self.shown[lanes], self.steps[lanes] = levels[:, :1], 0
        return {"shown": self.shown[lanes]}

    def step(self, actions):
        self.steps += 1
        rewards = self.prize * (actions == (self.shown[:, 0] > 0)) * (self.steps <= 10)
        ended = self.steps == 10
        return uedlab.Step({"shown": self.shown.copy()}, rewards, ended, np.zeros_like(ended))


@pytest.fixture
def own(monkeypatch):
    for name in ("_values", "_sources", "by_env_id"):
        monkeypatch.setattr(domains, name, dict(getattr(domains, name)))

    def register(prize=0.1, **manifest):
        class Dials(BoxDomain):
            names, low, high = ("shown",), np.array([-1.0]), np.array([1.0])

            def make_env(self, lanes):
                return Dial(lanes, prize)

        uedlab.register(uedlab.Manifest("dials", ["Dials-v0"], Dials, **manifest))
        return lambda **flags: resolve({"env_name": "Dials-v0", **flags}).settings

    return register


@pytest.mark.parametrize(
    "env_name",
    [
        "Dials-v0",
        "MultiGrid-GoalLastAdversarialEnv60-v0",
        "KeyMaze-13-v0",
        "BipedalWalker-Adversarial-v0",
        "CarRacing-Bezier-Adversarial-v0",
        "CartPole-v1",
        "MiniGrid-DoorKey-5x5-v0",
    ],
)
def test_methods_on_one_domain_share_the_student_and_the_rollouts(env_name, own):
    own()
    usual = resolve({"env_name": env_name, "method": "dr"}).settings
    for method in CARRYING:
        theirs = resolve({"env_name": env_name, "method": method}).settings
        for name in [*STUDENT, *RolloutSettings.model_fields]:
            assert theirs[name] == usual[name], (method, name)


@pytest.mark.parametrize(
    "flags",
    [
        {"method": "paired"},
        {"method": "plr", "level_replay_strategy": "mna"},
        {"method": "dr", "carry_episodes": False},
    ],
)
def test_what_cannot_carry_episodes_gets_long_rollouts_and_the_same_network(flags, own):
    settings = own()
    usual, theirs = settings(), settings(**flags)
    assert (usual["num_steps"], theirs["num_steps"], theirs["carry_episodes"]) == (32, 256, False)
    assert [name for name in STUDENT if usual[name] != theirs[name]] == ["num_mini_batch"]


@pytest.mark.parametrize("prize", [0.1, 100])
def test_a_users_domain_learns_with_no_settings_whatever_its_rewards(prize, own):
    own(prize)
    run = uedlab.train(env_name="Dials-v0", num_env_steps=12_000, num_threads=1)
    assert (run.settings["network"], run.settings["scale_rewards"]) == ("general", True)
    assert run.settings["num_envs"] == 8
    assert uedlab.evaluate(run, "Dials-v0").mean_return > 9 * prize


def test_rewards_are_seen_to_be_dense_whatever_the_domain_declares():
    walker = {"env_name": "BipedalWalker-Adversarial-v0", "physics": "box2d", "num_workers": 1}
    assert not uedlab.make_domain(walker["env_name"], walker).dense_rewards
    settings = resolve(walker | {"recipe": "general"}).settings
    assert (settings["normalize_returns"], settings["familiarity_coef"]) == (True, 0)
    assert not resolve({"env_name": "KeyMaze-13-v0", "recipe": "general"}).settings[
        "normalize_returns"
    ]


def test_dcds_defaults_are_for_dcds_commands(own):
    settings = own()
    theirs = settings(ued_algo="domain_randomization")
    assert (theirs["lr"], theirs["recurrent_arch"], theirs["num_steps"]) == (1e-4, "lstm", 256)
    assert (settings()["lr"], settings()["num_envs"]) == (3e-3, 256)


def test_a_domains_recipe_implies_presets(own):
    Path("dial.yaml").write_text(
        "student: {lr: 0.01}\nlevels: {env_name: Dials-v0}\nmethods:\n"
        "  online_plr, plr: {staleness_coef: 0.7}\n  plr: {level_replay_prob: 0.1}\n"
    )
    settings = own(recipes=[Path("dial.yaml").resolve()])
    assert (settings()["method"], settings()["optimizer"]) == ("online_plr", "muon")
    named = resolve({"preset": "dial_plr"}).settings
    assert dict(named) == dict(settings(method="plr"))
    assert (named["lr"], named["staleness_coef"], named["level_replay_prob"]) == (0.01, 0.7, 0.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("studnet: {lr: 1}", "'student'"),
        ("student: {lrr: 1}", "dial.yaml.*--lr"),
        ("methods:\n  dr: 3", "dr must be a block"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(text, cause, own):
    Path("dial.yaml").write_text(text)
    settings = own(recipes=[Path("dial.yaml").resolve()])
    with pytest.raises(uedlab.UserError, match=cause):
        settings()


def test_a_methods_defaults_lie_over_the_student_and_under_its_part_of_the_recipe(own):
    Path("dial.yaml").write_text(
        "student: {level_replay_rho: 0.7}\nmethods:\n  online_plr: {level_replay_prob: 0.1}\n"
    )
    settings = own(recipes=[Path("dial.yaml").resolve()])()
    assert (settings["level_replay_rho"], settings["level_replay_prob"]) == (0.02, 0.1)


def test_a_papers_preset_gets_the_defaults_of_a_method_that_dcd_lacks():
    assert resolve({"preset": "mg_25b_dr", "method": "learnability"}).settings["num_edits"] == 3
    assert resolve({"preset": "mg_25b_plr"}).settings["level_replay_schedule"] == "proportionate"
    assert resolve({"preset": "mg_sfl"}).settings["sfl_num_candidates"] == 25_000


def test_a_recipe_that_is_named_is_fitted_to_its_own_id():
    assert resolve({"recipe": "key"}).settings == {**resolve({"preset": "key_fast"}).settings} | {
        "recipe": "key"
    }
