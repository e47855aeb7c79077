import typing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stubs import Scripted
from support import cases, close, episode

import uedlab
from uedlab.methods.parallel import ParallelSettings
from uedlab.samplers.settings import ReplaySettings, Transform
from uedlab.sampling.weighting import probabilities
from uedlab.util.sections import Settings


def sampler(capacity, kind=ReplaySettings, fixed=None, **rest):
    """An episode's score is its reward."""
    named = {name if "stale" in name else f"level_replay_{name}": v for name, v in rest.items()}
    settings = kind(level_replay_seed_buffer_size=capacity, **named)
    domain, rng = Scripted("scripted", Settings()), np.random.default_rng(0)
    return uedlab.ReplaySampler(
        domain, rng, fixed, settings=settings, score=lambda seen: seen.episode.total_reward
    )


def tell(replay, level, score):
    replay.observe([episode([level], [score], [0])])


def offer(replay, scores, first=0, parents=None):
    replay.propose(first + np.arange(len(scores))[:, None], parents)
    for level, score in enumerate(scores, first):
        tell(replay, level, score)
    return replay


def held(replay):
    return [one.level.item() for one in replay.stored()]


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
        buffer = offer(sampler(**rest), case["scores"]).buffer
        buffer.drawn_at[: len(case["scores"])] = buffer.draws - np.array(case["staleness"])
        close(buffer.distribution(), case["probabilities"])


def test_decision_reference():
    for case in cases("replay_decision"):
        asked = {"schedule": case["schedule"], "rho": case["rho"], "prob": case["replay_prob"]}
        for size, expected in enumerate(case["probability_by_size"]):
            chance = offer(sampler(case["capacity"], **asked), [1] * size).replay_probability()
            close(chance, expected if size else 0)  # an empty buffer has nothing to replay


def test_sequences_reference():
    for case in cases("buffer_sequences"):
        rest = {k: v for k, v in case.items() if k not in ("steps", "priority")}
        replay = sampler(**rest, seed_buffer_priority=case["priority"])
        for step in case["steps"]:
            if step["op"] == "propose":
                replay.forget_proposals()
                replay.propose(np.array(step["batch"])[:, None])
            elif step["op"] == "score":
                tell(replay, step["level"], step["score"])
            else:
                replay.buffer.mark_drawn([held(replay).index(step["level"])])
            assert held(replay) == step["levels"]
            close(replay.buffer.scores[: len(replay.buffer)], step["scores"])
            if case["staleness_coef"]:  # without it dcd counts nothing, and we read nothing
                close(replay.buffer.staleness, step["staleness"])


def test_decision_by_hand():
    def chances(schedule):
        asked = {"schedule": schedule, "rho": 0.5, "prob": 0.6}
        return [offer(sampler(4, **asked), [1] * size).replay_probability() for size in range(5)]

    assert chances("fixed") == [0, 0, 0.6, 0.6, 0.6]
    assert chances("proportionate") == [0, 0, 0.5, 0.6, 0.6]


def test_admission_eviction_and_staleness_by_hand():
    replay = offer(sampler(2, seed_buffer_priority="score"), [0.5, 0.2, 0.1, 0.2])
    buffer = replay.buffer
    assert (held(replay), buffer.staleness.tolist()) == ([0, 3], [3, 0])
    tell(replay, 1, 9)  # a late episode of the evicted level
    buffer.mark_drawn([0])
    assert (buffer.scores.tolist(), buffer.staleness.tolist()) == ([0.5, 0.2], [0, 1])


def test_draws_follow_the_distribution():
    replay = offer(sampler(3, temperature=1, staleness_coef=0), [3, 2, 1])
    close(np.bincount(replay.sample(5000).ravel()) / 5000, np.array([6, 3, 2]) / 11, atol=0.02)


def test_a_bonus_counts_in_draws_and_eviction_until_the_next_score():
    replay = offer(sampler(2, temperature=1, staleness_coef=0), [2, 1])
    replay.buffer.add_bonus([2, 99], 5)
    close(replay.buffer.distribution(), [1 / 3, 2 / 3])
    assert held(offer(replay, [3], first=7)) == [7, 1]
    tell(replay, 1, 1)
    close(replay.buffer.distribution(), [2 / 3, 1 / 3])


def test_lineage_and_memory_stay_bounded():
    replay = offer(sampler(2), [0])
    for generation in range(1, 50):
        offer(replay, [generation], generation, parents=np.array([[generation - 1]]))
    assert replay.history(np.array([49])).ancestors == list(range(1, 50))
    assert (len(replay.buffer.ledger.stored), len(replay.buffer.ledger._by_key)) == (2, 2)
    assert replay.history(np.array([0])) is None


def test_parallel_buffer_ages():
    replay = offer(sampler(3, ParallelSettings, temperature=0.3, staleness_coef=0.5), [3, 2, 1])
    close(replay.buffer.distribution(), [0.8890, 0.0882, 0.0228], atol=1e-4)  # all ages are 0
    replay.buffer.mark_drawn([1])
    assert offer(replay, [3]).buffer.staleness.tolist() == [1, 0, 1]


def test_fixed_set():
    levels = np.arange(4)[:, None]
    replay = sampler(4, fixed=levels, rho=0.5, alpha=0.5)
    tell(replay, 2, 1)
    assert [(one.level.item(), one.score) for one in replay.stored()] == [(2, 0.5)]
    assert set(replay.sample(50).ravel()) == {0, 1, 3}
    tell(replay, 0, 1)
    assert (replay.replay_probability(), held(replay)) == (0.5, [2, 0])
    in_order = sampler(4, fixed=levels, strategy="sequential")
    assert in_order.sample(6).ravel().tolist() == [0, 1, 2, 3, 0, 1]


def test_levels_proposed_one_by_one_all_get_in_whatever_type_they_come_back_in():
    replay = sampler(9)
    for level in range(3):
        replay.propose(np.array([[level]], float))
    restored = sampler(9)
    restored.load_state_dict(replay.state_dict())
    for one in (replay, restored):
        for level in (2, 0.0, np.float32(1)):
            tell(one, level, 1)
        assert held(one) == [2, 0, 1]


def test_an_episode_is_credited_by_its_id():
    replay = offer(sampler(9), [1, 1])
    replay.observe([episode([77], [5], [0], level_id=2)])
    assert replay.buffer.scores[:2].tolist() == [1, 5]


def test_a_loop_that_forgets_to_propose_is_told(capsys):
    tell(replay := sampler(9), 0, 1)
    assert "never given to `propose`" in capsys.readouterr().err
    with pytest.raises(uedlab.UserError, match="nothing to replay"):
        replay.sample(1)
