"""Repeated observations, and the loss that asks for them."""

import math

import numpy as np
import pytest
import torch
from support import close, maze, trained

import uedlab
from uedlab.algos.batch import Batch
from uedlab.algos.memory_losses import Familiarity
from uedlab.algos.repeats import Repeats
from uedlab.envs.grid.world import FORWARD, LEFT

CORRIDOR = maze("#######", "#>...G#", "#######")


def corridors():
    env = Repeats(uedlab.make_domain("MultiGrid-Maze-v0").make_env(2))
    env.reset(np.arange(2), np.stack([CORRIDOR] * 2))
    return env


def test_a_full_turn_repeats_and_a_new_episode_forgets():
    env, flags = corridors(), []
    for _ in range(3):
        env.step(np.array([LEFT, FORWARD]))
        flags.append(env.flags.tolist())
    env.step(np.array([LEFT, LEFT]))
    assert [*flags, env.flags.tolist()] == [[0, 0], [0, 0], [0, 0], [1, 0]]
    env.reset(np.array([0]), CORRIDOR[None])
    env.step(np.array([LEFT, 6]))
    assert env.flags.tolist() == [0, 1]


@pytest.mark.parametrize(("starts", "terms"), [([True, False], 1.5), ([True, True], 1)])
def test_the_loss_asks_about_the_next_observation_within_an_episode_only(starts, terms):
    network = trained().method.student.network
    loss = Familiarity(network, 1)
    torch.nn.init.zeros_(loss.head.weight)
    extras = {"familiarity": torch.tensor([[0], [1]])}
    batch = Batch({}, None, torch.tensor(starts)[:, None], torch.zeros(2, 1), *[None] * 4, extras)
    outputs = uedlab.Outputs(None, None, torch.ones(2, 1, network.rnn.output_size))
    close(loss.loss(loss._prepared(batch), outputs).item(), terms * math.log(2))
