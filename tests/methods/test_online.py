"""Online replay: its score, its mixture of levels and its admission."""

from dataclasses import replace

import numpy as np
import pytest
from support import tiny

import uedlab
from uedlab.samplers.episodes import Episode, Trace
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer

# Values of 0.5 and 0.75 above their targets, and one below.
TRACE = Trace(np.zeros(3), np.array([0.5, 1.0, 0.0]), np.array([0.0, 0.25, 1.0]), gamma=1.0)


def sampler(child_prob=0.0, **flags):
    own = {"method": "online_accel", "level_replay_strategy": "shortfall", "num_edits": 30}
    own |= {"env_name": "KeyMaze-13-v0", "online_child_prob": child_prob, "num_envs": 4}
    return Trainer(resolve(own | flags).settings).method.replay


def episodes(draw, **fields):
    return [
        Episode(level, 0.0, 3, trace=TRACE, level_id=int(level_id), **fields)
        for level, level_id in zip(*draw, strict=True)
    ]


@pytest.mark.parametrize(
    ("flags", "judged", "score"),
    [
        ({}, True, 0),
        ({}, False, 1.25),
        ({"solvable_only": True}, True, 1.25),
        ({"zero_until_solved": False}, True, 1.25),
        ({"solvable_only": True, "zero_until_solved": True}, True, 0),
    ],
)
def test_a_failure_scores_its_shortfall_unless_the_level_may_be_unsolvable(flags, judged, score):
    replay = sampler(**flags)
    replay.observe(episodes(replay.sample_with_ids(1), solved=False, judged=judged))
    assert [one.score for one in replay.stored()] == [score]


def test_once_a_level_is_solved_its_failures_count():
    replay = sampler(level_replay_alpha=0.5)
    [failure] = episodes(replay.sample_with_ids(1), solved=False)
    flawless = replace(TRACE, targets=TRACE.values)
    replay.observe([failure, replace(failure, solved=True, trace=flawless), failure])
    assert replay.stored()[0].score == 0.625


def test_episodes_are_replays_children_and_fresh_levels_in_their_shares():
    replay = sampler(0.3, level_replay_prob=0.5, level_replay_seed_buffer_size=50)
    replay.observe(episodes(replay.sample_with_ids(50), solved=True))
    levels = replay.sample(4000)
    stored = np.array([replay.history(level).entered is not None for level in levels])
    depths = np.array([replay.depth(level) for level in levels])
    shares = stored.mean(), (depths == 1).mean(), (~stored & (depths == 0)).mean()
    assert shares == pytest.approx((0.5, 0.3, 0.2), abs=0.03)
    assert stored[:200].mean() == pytest.approx(0.5, abs=0.12)


def test_levels_that_were_never_solved_take_turns():
    replay = sampler(level_replay_prob=0, level_replay_seed_buffer_size=3)
    for _ in range(7):
        replay.observe(episodes(replay.sample_with_ids(1), solved=False))
    assert sorted(replay.buffer.ids.tolist()) == [5, 6, 7]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"level_replay_prob": 0.8, "online_child_prob": 0.3}, "add up to more than 1"),
        ({"level_replay_strategy": "mna"}, "one level in each lane"),
        ({"train_full_distribution": False}, "plr only"),
    ],
)
def test_settings_that_cannot_work_are_refused(flags, cause):
    with pytest.raises(uedlab.UserError, match=cause):
        resolve(tiny("online_accel", **flags))


@pytest.mark.parametrize("env_name", ["CartPole-v1", "BipedalWalker-Adversarial-v0"])
def test_any_domain_gets_the_online_values(env_name):
    settings = resolve({"env_name": env_name, "method": "online_plr"}).settings
    assert (settings["level_replay_strategy"], settings["carry_episodes"]) == ("shortfall", True)
