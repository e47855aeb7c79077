"""Agents really learn."""

import numpy as np
import pytest
from support import MINI, TINY_METHODS, trained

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
    while trainer.arena.student.updates < updates:
        trainer.cycle()
    assert mean_return(trainer) > 0.5


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


# Each of these differs little from a method that stays in the quick tests.
VARIANTS = ("flexible_paired", "minimax", "repaired", "parallel_plr", "online_plr", "plr")


@pytest.mark.parametrize("method", [slow(one) if one in VARIANTS else one for one in TINY_METHODS])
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
