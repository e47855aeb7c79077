"""Agents really learn."""

import gymnasium
import numpy as np
import pytest
from support import IMITATING, MINI, TINY_METHODS, needs_ranges, trained

import uedlab
from uedlab.evaluation.trials import Trial
from uedlab.methods.paired import LaneReturns

SIZES = {"num_processes": 32, "num_steps": 50, "recurrent_hidden_size": 16, "num_env_steps": 10**9}
BUFFER = {"level_replay_seed_buffer_size": 200}
SEARCH = {"sfl_num_candidates": 200, "sfl_keep": 50, "sfl_num_steps": 200, "sfl_interval": 10}


def mean_return(trainer):
    """On fresh random mazes. The best possible is about 0.8; random play gets about 0.15."""
    trial = Trial(MINI, trainer.arena.domain)
    return trial.play(trainer.arena.student.network, 300, 300, seed=0).mean_return


def assert_learns(method, updates, **flags):
    trainer = trained(method, **SIZES, **BUFFER, **SEARCH, **flags)
    assert mean_return(trainer) < 0.25
    for share in (0.5, 0.75, 1):
        while trainer.arena.student.updates < share * updates:
            trainer.cycle()
        if mean_return(trainer) > 0.6:
            break
    assert mean_return(trainer) > 0.5


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


# Each of these differs little from a method that stays in the quick tests.
VARIANTS = ("flexible_paired", "minimax", "repaired", "parallel_plr", "online_plr", "plr", "traced")
VARIANTS += ("adr", "mixed_dr", "alp_gmm", "bc", "dagger")


def each(names):
    return pytest.mark.parametrize("method", [slow(n) if n in VARIANTS else n for n in names])


class Sign(gymnasium.Env):
    """Rewards saying on which side of 0 a number lies."""

    observation_space = gymnasium.spaces.Box(-2, 2, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, size=1.0):
        self.size = size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.float32([self.size * self.np_random.choice([-1, 1])])
        return self.shown.copy(), {}

    def step(self, action):
        return self.shown.copy(), float(action == (self.shown[0] > 0)), True, False, {}


@each(filter(needs_ranges, TINY_METHODS))
@pytest.mark.usefixtures("own_domains")
def test_students_learn_in_ranges(method):
    uedlab.register_env("Sign-v0", Sign)
    flags = {"level_ranges": "{size: [0.5, 2]}", "solved_return": 1, "num_workers": 1}
    trainer = trained(method, 6, env_name="Sign-v0", **flags)
    trial = Trial("Sign-v0", trainer.arena.domain)
    assert trial.play(trainer.arena.student.network, 100, 4, seed=0).mean_return > 0.8


@each(IMITATING)
def test_students_learn_by_imitation(method):
    uedlab.collect(
        "oracle", env_name=MINI, solvable_only=True, num_workers=1, episodes=200, out="d"
    )
    assert_learns(method, 10, dataset="d", batch_size=16)


@each(name for name in TINY_METHODS if not needs_ranges(name) and name not in IMITATING)
def test_students_learn_under_ppo(method):
    # Minimax soon builds mazes without a path, unless its teacher stays near random.
    assert_learns(method, 40, num_mini_batch=4, adv_entropy_coef=0.5)


@pytest.mark.parametrize(
    "flags",
    [
        {"algo": "a2c"},
        slow({"algo": "a2c", "optimizer": "adam", "lr": 0.01, "recurrent_agent": False}),
        slow({"network": "conv", "recurrent_arch": "lstm", "ppo_epoch": 2}),
        slow({"use_popart": True, "normalize_returns": True}),
    ],
    ids=str,
)
def test_other_learners_and_networks_learn(flags):
    assert_learns("dr", 120, **flags)


@pytest.mark.slow
def test_a_minimax_teacher_makes_levels_harder_for_a_fixed_student():
    student = trained("dr", 40, **SIZES, num_mini_batch=4).arena.student
    trainer = trained("minimax", **SIZES, env_name=MINI, adv_ppo_epoch=4, adv_entropy_coef=0)
    trainer.arena.student.network.load_state_dict(student.network.state_dict())
    trainer.arena.student.learn = lambda rollout: None
    returns = [LaneReturns.of(trainer.cycle().rollout.endings, 32).mean.mean() for _ in range(150)]
    assert np.mean(returns[:5]) > 0.5
    assert np.mean(returns[-5:]) < np.mean(returns[:5]) / 2


@pytest.mark.slow
def test_a_fifth_of_maze_fast_solves_fresh_mazes():
    run = uedlab.train(preset="maze_fast", num_env_steps=3e6, log_dir="logs")
    # Not its own id, a seventh of whose random levels have no solution.
    fresh = "MultiGrid-GoalLastVariableBlocksAdversarialEnv-v0"
    results = uedlab.evaluate(run, fresh, num_episodes=500)
    assert results.solved_rate > 0.85
