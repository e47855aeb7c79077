import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import close, maze, tiny, trained, weights

import uedlab
from uedlab.algos.batch import Batch
from uedlab.envs.domains.multigrid.domain import RecallMazeEnv
from uedlab.envs.domains.multigrid.ids import Task
from uedlab.envs.grid.world import DX, DY, FORWARD, GOAL, LEFT, RIGHT, WALL

AHEAD, TO_THE_RIGHT, BEHIND, TO_THE_LEFT = range(4)


def after(level, *actions):
    """The view's visited cells as (ahead, right), and the ways that the answers point."""
    env = RecallMazeEnv(1, Task())
    env.reset(np.array([0]), level[None])
    for action in actions:
        env.step(np.array([action]))
    [answers] = env.answers()
    visited = {(4 - j, i - 2) for i, j in np.argwhere(answers[:25].reshape(5, 5)).tolist()}
    return visited, set(np.flatnonzero(answers[25:]).tolist())


CORRIDOR = maze("###############", "#...>........G#", "###############")


def test_visited_cells_are_those_stood_on_before_this_step():
    assert after(CORRIDOR)[0] == after(CORRIDOR, FORWARD)[0] == set()
    assert after(CORRIDOR, FORWARD, FORWARD, LEFT)[0] == {(0, 0), (0, -1), (0, -2)}
    assert after(CORRIDOR, FORWARD, FORWARD, LEFT, LEFT)[0] == {(0, 0), (1, 0), (2, 0)}


def test_ways_lead_to_the_nearest_unseen_cell_until_the_goal_is_seen():
    assert after(CORRIDOR)[1] == {BEHIND}
    assert after(CORRIDOR, RIGHT)[1] == {TO_THE_RIGHT}
    assert after(CORRIDOR, RIGHT, RIGHT)[1] == {BEHIND}
    assert after(CORRIDOR, *[FORWARD] * 4)[1] == {AHEAD, BEHIND}
    assert after(CORRIDOR, *[FORWARD] * 5, LEFT, LEFT)[1] == {BEHIND}


def test_ways_go_round_seen_walls_and_lava_and_show_ties():
    assert after(maze("#####", "#...#", "#>#G#", "#...#", "#####"))[1] == {
        TO_THE_LEFT,
        TO_THE_RIGHT,
    }
    assert after(maze("#####", "#.L.#", "#>#G#", "#...#", "#####"))[1] == {TO_THE_RIGHT}
    assert after(maze("#####", "#>#G#", "#####"))[1] == set()


def distance(open_cells, targets, start):
    ring, reached, steps = {start} & open_cells, set(), 0
    while ring and not ring & targets:
        reached |= ring
        beside = {(x + dx, y + dy) for x, y in ring for dx, dy in zip(DX, DY, strict=True)}
        ring, steps = beside & open_cells - reached, steps + 1
    return steps if ring else math.inf


@given(st.integers(0, 1000))
def test_ways_agree_with_a_plain_search(seed):
    rng, domain = (
        np.random.default_rng(seed),
        uedlab.make_domain("MultiGrid-GoalLastAdversarial-v0"),
    )
    env, interior = domain.make_recall_env(2), {(x, y) for x in range(1, 14) for y in range(1, 14)}
    for level in domain.generate(2, rng):  # the second finds the first's map in its lane
        env.reset(np.array([1]), level[None])
        seen = set()
        for _ in range(25):
            x, y, heading, _, running = env.agents[1]
            dx, dy = DX[heading], DY[heading]
            view = ((a, r) for a in range(5) for r in range(-2, 3))
            seen |= {(x + a * dx - r * dy, y + a * dy + r * dx) for a, r in view} & interior
            goals = {cell for cell in seen if level[cell[::-1]] == GOAL}
            open_cells = interior - {cell for cell in seen if level[cell[::-1]] == WALL}
            starts = ((x + DX[way % 4], y + DY[way % 4]) for way in range(heading, heading + 4))
            lengths = [distance(open_cells, goals or interior - seen, one) for one in starts]
            expected = [length == min(lengths) < math.inf for length in lengths]
            assert not running or env.answers()[1, 25:].tolist() == expected
            env.step(rng.choice([LEFT, RIGHT, FORWARD, FORWARD], 2))


def test_the_loss_is_the_weighted_cross_entropy():
    trainer = trained()
    agent, rollout = trainer.arena.student, trainer.cycle().rollout
    recall, batch = agent.learner.auxiliary["recall"], Batch.of(rollout, agent.network)
    torch.nn.init.zeros_(recall.head.weight)
    torch.nn.init.constant_(recall.head.bias, math.log(3))  # "yes" at 3 to 1
    answers = torch.zeros_like(batch.extras["recall"])
    answers[..., 25:] = 1
    outputs = uedlab.Outputs.of(agent.network, batch)
    loss = recall.loss(replace(batch, extras={"recall": answers}), outputs)
    close(loss.item(), 2 / 3 * math.log(4) + 1 / 3 * math.log(4 / 3))
    assert all(
        map(
            torch.equal,
            outputs[:2],
            agent.network.unroll(batch.inputs, batch.hidden_state, batch.starts),
        )
    )


def test_answers_line_up_with_their_steps_and_lanes():
    trainer = trained()
    rollout = trainer.cycle().rollout
    assert not rollout.extras["recall"][rollout.starts][:, :25].any()
    for part in Batch.of(rollout, trainer.arena.student.network).split(2, np.random.default_rng(0)):
        walls = part.inputs["features"][..., :25]
        assert part.extras["recall"][..., :25].any()
        assert not (part.extras["recall"][..., :25] & walls).any()


def test_the_student_never_reads_the_answers():
    asked, unasked = (trained(recall_coef=coef) for coef in (1, 0))
    one, other = asked.cycle().rollout, unasked.cycle().rollout
    assert (other.extras, list(one.inputs)) == ({}, ["features"])
    assert np.array_equal(one.logits, other.logits)
    assert not torch.equal(weights(asked.arena.student), weights(unasked.arena.student))


def test_the_memory_learns_to_answer():
    flags = {"num_processes": 32, "num_mini_batch": 4, "recurrent_hidden_size": 32, "lr": 2e-2}
    run = uedlab.train(**tiny(num_env_steps=50_000, **flags))
    assert run.history[-1]["agent_recall_loss"] < run.history[0]["agent_recall_loss"] / 2


@pytest.mark.parametrize(
    ("flags", "lack"),
    [
        ({"recurrent_agent": False}, "a recurrent ActorCritic"),
        ({"env_name": "CartPole-v1", "num_workers": 1, "recurrent_agent": True}, "a recall env"),
    ],
)
def test_where_it_cannot_apply_it_says_so_and_trains(flags, lack, capsys):
    trainer = trained(cycles=1, recall_coef=1, **flags)
    assert f"without {lack}" in capsys.readouterr().err
    assert "recall_loss" not in trainer.arena.student.stats
    assert trainer.cycle().rollout.extras == {}
