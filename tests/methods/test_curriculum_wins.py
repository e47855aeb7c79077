"""A combination lock, on which a curriculum beats domain randomisation by a wide margin.

A level is the number of digits that are left to enter, and one wrong digit ends the episode. Nearly
every random level has the whole code left, which chance never finds. Only a student that meets
longer and longer endings of the code learns it all.
"""

import numpy as np
import pytest
from gymnasium import spaces

import uedlab
from uedlab.evaluation.trials import Trial
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer

CODE = np.array([0, 2, 0, 3, 1, 1, 3, 0, 2, 3, 1, 2, 0])  # by the digits left; the first is unused
DIGITS = len(CODE) - 1
FLAGS = {
    "env_name": "Lock-v0",
    "num_envs": 128,
    "num_steps": 8,
    "carry_episodes": True,
    "recurrent_agent": False,
    "ppo_epoch": 2,
    "lr": 5e-3,
    "entropy_coef": 0.02,
    "num_threads": 1,
}
CURRICULUM = {"method": "online_accel", "num_edits": 1, "level_replay_seed_buffer_size": 100}
CYCLES = 60


class LockEnv(uedlab.VectorEnv):
    observation_space = spaces.Dict(left=spaces.Discrete(DIGITS + 1))
    action_space = spaces.Discrete(4)

    def __init__(self, num_lanes):
        super().__init__(num_lanes)
        self.left, self.running = np.zeros(num_lanes, np.int64), np.zeros(num_lanes, bool)

    def reset(self, lanes, levels):
        self.left[lanes], self.running[lanes] = levels[:, 0], True
        return {"left": self.left[lanes]}

    def step(self, actions):
        wrong = self.running & (actions != CODE[self.left])
        self.left -= self.running & ~wrong
        won = self.running & (self.left == 0)
        self.running &= ~(wrong | won)
        return uedlab.Step({"left": self.left.copy()}, 1.0 * won, wrong | won, np.zeros_like(won))


class Lock(uedlab.Domain):
    def make_env(self, num_lanes):
        return LockEnv(num_lanes)

    def generate(self, count, rng):
        return np.where(rng.random((count, 1)) < 0.1, 1, DIGITS)

    def mutate(self, levels, num_edits, rng):
        return (levels + rng.integers(-num_edits, num_edits + 1, levels.shape)).clip(1, DIGITS)


@pytest.fixture(autouse=True)
def _lock(own_domains):
    uedlab.register(uedlab.Manifest(name="lock", env_ids=["Lock-v0"], domain=Lock))


def solved_rate(seed, **flags):
    """On random levels, which is what DR trains on."""
    trainer = Trainer(resolve(FLAGS | flags | {"seed": seed}).settings)
    for _ in range(CYCLES):
        trainer.cycle()
    trial = Trial("Lock-v0", trainer.arena.domain)
    return trial.play(trainer.arena.student.network, 500, 500, seed).solved_rate


@pytest.mark.parametrize("seed", [1, 2])
def test_online_accel_opens_the_lock_and_dr_does_not(seed):
    assert solved_rate(seed, **CURRICULUM) > 0.7
    assert solved_rate(seed, method="dr") < 0.2


def test_the_margin_goes_when_the_curriculum_is_switched_off():
    assert solved_rate(1, **CURRICULUM, level_replay_prob=0, online_child_prob=0) < 0.2
