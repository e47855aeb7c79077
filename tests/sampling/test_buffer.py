import typing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cases, close
from uedlab.sampling.buffer import FixedBuffer, LevelBuffer, ParallelBuffer

from uedlab.sampling.settings import ReplaySettings, Transform
from uedlab.sampling.transforms import probabilities


def settings(capacity, **rest):
    named = {name if "stale" in name else f"level_replay_{name}": v for name, v in rest.items()}
    return ReplaySettings(level_replay_seed_buffer_size=capacity, **named)


def offer(buffer, scores, first=0, parents=None):
    levels = first + np.arange(len(scores))[:, None]
    buffer.propose(levels, parents)
    for level, score in zip(levels, scores, strict=True):
        buffer.score(level, score, score)
    return buffer


def held(buffer):
    return buffer.store.levels.ravel().tolist()


@pytest.mark.parametrize(
    ("transform", "temperature", "weights"),
    [
        ("rank", 1, [6, 3, 2]),
        ("rank", 0.3, [0.888980, 0.088198, 0.022829]),
        ("power", 0.5, [64, 25, 1]),
        ("softmax", 0.1, np.exp([8, 5, 1])),
        ("constant", 1, [1, 1, 1]),
        ("max", 1, [1, 0, 0]),
        ("eps_greedy", 1, [0.8, 0.1, 0.1]),
        ("match", 1, [16, 25, 9]),
        ("match_rank", 1, [3, 6, 2]),
    ],
)
def test_transforms_by_hand(transform, temperature, weights):
    close(probabilities([0.8, 0.5, 0.1], transform, temperature, 0.3, 0), weights / np.sum(weights))


def test_tied_scores_share_their_ranks():
    close(probabilities([1, 5, 5], "rank", 1, 0, 0), np.array([4, 9, 9]) / 22)


@given(st.sampled_from(typing.get_args(Transform)), st.floats(0.01, 10), st.integers(1, 4000))
def test_probabilities_are_always_a_distribution(transform, temperature, count):
    chances = probabilities(
        np.random.default_rng(0).normal(0, 99, count), transform, temperature, 0.1, 0
    )
    assert (chances >= 0).all()
    close(chances.sum(), 1)


def test_distribution_reference():
    for case in cases("replay_distribution"):
        rest = {k: v for k, v in case.items() if k not in ("scores", "staleness", "probabilities")}
        buffer = offer(LevelBuffer(settings(**rest)), case["scores"])
        buffer.drawn_at[: len(case["scores"])] = buffer.draws - np.array(case["staleness"])
        close(buffer.distribution(), case["probabilities"])


def test_decision_reference():
    for case in cases("replay_decision"):
        asked = settings(
            case["capacity"], schedule=case["schedule"], rho=case["rho"], prob=case["replay_prob"]
        )
        for size, expected in enumerate(case["probability_by_size"]):
            chance = offer(LevelBuffer(asked), [1] * size).replay_probability()
            close(chance, expected if size else 0)  # an empty buffer has nothing to replay


def test_sequences_reference():
    for case in cases("buffer_sequences"):
        rest = {k: v for k, v in case.items() if k not in ("steps", "priority")}
        buffer = LevelBuffer(settings(**rest, seed_buffer_priority=case["priority"]))
        for step in case["steps"]:
            if step["op"] == "propose":
                buffer.propose(np.array(step["batch"])[:, None])
            elif step["op"] == "score":
                buffer.score(np.array([step["level"]]), step["score"], step["score"])
            else:
                buffer.mark_drawn(held(buffer).index(step["level"]))
            assert held(buffer) == step["levels"]
            close(buffer.scores[: len(buffer.store)], step["scores"])
            if case["staleness_coef"]:  # without it dcd counts nothing, and we read nothing
                close(buffer.staleness, step["staleness"])


def test_decision_by_hand():
    def chances(schedule):
        asked = settings(4, schedule=schedule, rho=0.5, prob=0.6)
        return [offer(LevelBuffer(asked), [1] * size).replay_probability() for size in range(5)]

    assert chances("fixed") == [0, 0, 0.6, 0.6, 0.6]
    assert chances("proportionate") == [0, 0, 0.5, 0.6, 0.6]


def test_admission_eviction_and_staleness_by_hand():
    buffer = offer(LevelBuffer(settings(2, seed_buffer_priority="score")), [0.5, 0.2, 0.1, 0.2])
    assert (held(buffer), buffer.staleness.tolist()) == ([0, 3], [3, 0])
    buffer.score(np.array([1]), 9, 9)  # a late episode of the evicted level
    buffer.mark_drawn(0)
    assert (buffer.scores.tolist(), buffer.staleness.tolist()) == ([0.5, 0.2], [0, 1])


def test_draws_follow_the_distribution():
    buffer = offer(LevelBuffer(settings(3, temperature=1, staleness_coef=0)), [3, 2, 1])
    rng = np.random.default_rng(0)
    counts = np.bincount([buffer.draw(rng) for _ in range(5000)])
    close(counts / 5000, np.array([6, 3, 2]) / 11, atol=0.02)


def test_lineage_and_memory_stay_bounded():
    buffer = offer(LevelBuffer(settings(2)), [0])
    for generation in range(1, 50):
        offer(buffer, [generation], generation, parents=np.array([[generation - 1]]))
    assert buffer.history(np.array([49])).ancestors == list(range(1, 50))
    assert (len(buffer.store), len(buffer.histories)) == (2, 2)
    assert buffer.history(np.array([0])) is None


def test_parallel_buffer_ages():
    buffer = offer(ParallelBuffer(settings(3, temperature=0.3, staleness_coef=0.5)), [3, 2, 1])
    close(buffer.distribution(), [0.8890, 0.0882, 0.0228], atol=1e-4)  # all ages are 0
    buffer.mark_drawn(1)
    offer(buffer, [3])
    assert buffer.staleness.tolist() == [1, 0, 1]


def test_fixed_set():
    levels, rng = np.arange(4)[:, None], np.random.default_rng(0)
    buffer = FixedBuffer(levels, settings(4, rho=0.5, alpha=0.5))
    buffer.score(levels[2], 1, 1)
    assert buffer.scores.tolist() == [0, 0, 0.5, 0]
    assert {buffer.draw(rng) for _ in range(50)} == {0, 1, 3}
    buffer.score(levels[0], 1, 1)
    assert (buffer.replay_probability(), buffer.replayable.tolist()) == (0.5, [0, 2])
    in_order = FixedBuffer(levels, settings(4, strategy="sequential"))
    assert [in_order.draw(rng) for _ in range(6)] == [0, 1, 2, 3, 0, 1]
