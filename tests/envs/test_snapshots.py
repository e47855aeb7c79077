"""A restored episode plays on as the saved one does, in every env that can restore."""

from contextlib import closing

import numpy as np
import pytest

import uedlab
from uedlab.envs.random_play import random_actions
from uedlab.envs.snapshots import packed, unpack


def test_rows_of_any_types_come_back_in_other_lanes():
    arrays = [np.array([[0.5, 1.5], [2.5, 3.5]]), np.array([True, False])]
    others = [np.zeros((3, 2)), np.zeros(3, bool)]
    unpack(packed(arrays, np.array([0])), others, np.array([2]))
    assert others[0].tolist() == [[0, 0], [0, 0], [0.5, 1.5]]
    assert others[1].tolist() == [False, False, True]


@pytest.mark.parametrize("env_id", ["MultiGrid-GoalLastAdversarialEnv60-v0", "KeyMaze-13-v0"])
def test_a_restored_episode_plays_on_alike_in_another_env(env_id):
    domain = uedlab.make_domain(env_id)
    rng = np.random.default_rng(0)
    lanes = np.arange(4)
    with closing(domain.make_env(4)) as env, closing(domain.make_env(6)) as other:
        assert env.restores
        env.reset(lanes, domain.generate(4, rng))
        other.reset(np.arange(6), domain.generate(6, rng))
        running = np.ones(4, bool)
        for _ in range(5):
            step = env.step(random_actions(env.action_space, 4, rng))
            running &= ~step.done
        lanes = lanes[running]
        assert len(lanes)

        restored = other.restore(lanes + 2, env.snapshot(lanes))
        for name, rows in step.observations.items():
            assert np.array_equal(restored[name], rows[lanes])
        while len(lanes):
            actions = random_actions(env.action_space, 6, rng)
            step, again = env.step(actions[2:]), other.step(actions)
            for name, rows in step.observations.items():
                assert np.array_equal(again.observations[name][lanes + 2], rows[lanes])
            for column, copy in zip(step[1:], again[1:], strict=True):
                assert np.array_equal(copy[lanes + 2], column[lanes])
            lanes = lanes[~step.done[lanes]]
