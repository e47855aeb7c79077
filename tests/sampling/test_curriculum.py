import copy
import json
import pickle
import subprocess
import sys
from collections import deque

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from uedlab import Curriculum, UserError
from uedlab.sampling.weighting import SumTree

SIZES = {
    "tasks": {"num_tasks": 40},
    "small buffer": {"num_tasks": 40, "capacity": 10},
    "seeds": {"capacity": 10},
}
each_size = pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
each_kind = pytest.mark.parametrize("kind", ["outcomes", "scores"])


def play(curriculum, kind="outcomes", rounds=12, scale=1, offset=0):
    drawn = []
    for turn in range(rounds):
        ids = curriculum.sample(8, replace=turn % 2 == 0)
        curriculum.update(ids, **{kind: (ids * (turn + 1)) % 5 * scale + offset})
        drawn += ids.tolist()
    return drawn


def lagging_draws(curriculum, chance_of, batch, lag, draws):
    rng, waiting, drawn = np.random.default_rng(1), deque(), []
    for _ in range(draws // batch):
        drawn.append(ids := curriculum.sample(batch))
        waiting.append((ids, rng.random(batch) < chance_of(ids)))
        if len(waiting) > lag:
            curriculum.update(*waiting.popleft())
    return np.concatenate(drawn)


def learnable(ids):
    return ids % 10 == 3


@given(st.integers(1, 3000), st.integers(0, 2**32))
def test_the_sum_tree_agrees_with_a_cumulative_sum(size, seed):
    rng, tree, rows = np.random.default_rng(seed), SumTree(size, 2), np.zeros((size, 2))
    for _ in range(3):
        slots = rng.choice(size, rng.integers(1, size + 1), replace=False)
        rows[slots] = rng.integers(0, 3, (len(slots), 2))
        rows[slots[0]] += 1
        tree.set(slots, rows[slots])
        coefficients, shares = np.array([2.0, 3.0]), np.append(rng.random(50), [0, 1 - 2**-53])
        sums = (rows @ coefficients).cumsum()
        assert tree.totals.tolist() == rows.sum(axis=0).tolist()
        expected = sums.searchsorted(shares * sums[-1], "right")
        assert tree.find(shares, coefficients).tolist() == expected.tolist()


def test_it_needs_neither_torch_nor_numba():
    script = """
import sys, uedlab
heavy = {"torch", "numba", "scipy", "matplotlib", "stable_baselines3"}
curriculum = uedlab.Curriculum(10)
curriculum.update(curriculum.sample(3), [1, 0, 1])
curriculum.load_state_dict(curriculum.state_dict())
print(curriculum.stats()["episodes"], heavy & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3 set()\n"


def test_weights_follow_the_decayed_success_rate():
    curriculum = Curriculum(3, decay=0.5, staleness_coef=0)
    curriculum.update([0, 1, 1, 2, 2], [1, 1, 0, 0, 0])
    rates = np.array([1.05 / 1.1, 0.55 / 1.6, 0.05 / 1.6])
    weights = (rates * (1.001 - rates)) ** 2
    assert curriculum.probabilities() == pytest.approx(dict(enumerate(weights / weights.sum())))


def test_rewards_are_weighted_by_their_variance():
    curriculum = Curriculum(2, decay=1, staleness_coef=0)
    curriculum.update([0, 0, 1, 1], [-10, 30, 10, 10])
    weights = (np.array([1.05, 0.55]) / 2.1 - 0.5**2 + 0.0005) ** 2
    assert curriculum.probabilities() == pytest.approx(dict(enumerate(weights / weights.sum())))


def test_scores_go_by_the_rank_of_the_latest_even_if_negative():
    curriculum = Curriculum(3, temperature=1, staleness_coef=0)
    curriculum.update([0, 1, 2, 0], scores=[9, -1, -2, -3])
    assert curriculum.probabilities() == pytest.approx({1: 6 / 11, 2: 3 / 11, 0: 2 / 11})


@each_kind
def test_staleness_takes_its_share(kind):
    curriculum = Curriculum(3, seed=0, staleness_coef=0.25)
    curriculum.update([0, 1, 2], **{kind: [1, 1, 1]})
    [drawn] = curriculum.sample()
    expected = {task: 0.25 if task == drawn else 0.375 for task in range(3)}
    assert curriculum.probabilities() == pytest.approx(expected)


@each_kind
def test_draws_follow_the_probabilities(kind):
    curriculum = Curriculum(40, seed=0, staleness_coef=0, temperature=1)
    curriculum.update(np.arange(120) % 40, **{kind: np.random.default_rng(0).random(120)})
    shares = np.bincount(curriculum.sample(20_000), minlength=40) / 20_000
    assert dict(enumerate(shares)) == pytest.approx(curriculum.probabilities(), abs=0.01)


@pytest.mark.parametrize(
    ("chance", "others", "batch", "lag"),
    [
        (0.1, [0], 256, 4),
        (0.9, [1], 32, 1),
        (0.5, [0, 1], 256, 16),
        (0.9, [0], 64, 30),
        *[
            pytest.param(chance, others, batch, lag, marks=pytest.mark.slow)
            for chance in (0.1, 0.3, 0.9)
            for others in ([0], [1], [0, 1])
            for batch, lag in ((8, 2), (8, 200), (256, 12))
        ],
    ],
)
def test_the_learnable_tenth_gets_most_draws_and_shares_them(chance, others, batch, lag):
    def chance_of(ids):
        return np.where(learnable(ids), chance, np.take(others, ids // 10, mode="wrap"))

    drawn = lagging_draws(Curriculum(1000, seed=0), chance_of, batch, lag, 20_000)
    late = drawn[len(drawn) // 2 :]
    assert learnable(drawn).mean() > 0.5
    assert learnable(late).mean() > 0.6
    counts = np.bincount(late[learnable(late)])
    assert np.count_nonzero(counts) >= 90
    assert counts.sum() ** 2 / (counts @ counts) > 35


@pytest.mark.parametrize("num_tasks", [1000, None])
def test_a_small_buffer_keeps_what_is_learnable(num_tasks):
    curriculum = Curriculum(num_tasks, capacity=200, seed=0)
    drawn = lagging_draws(curriculum, lambda ids: learnable(ids) / 2, 64, 4, 12_000)
    assert learnable(drawn).mean() > 0.5
    assert curriculum.stats()["size"] == len(curriculum.probabilities()) == 200


def test_draws_move_on_from_mastered_tasks():
    curriculum = Curriculum(200, seed=0)
    lagging_draws(curriculum, lambda ids: learnable(ids) / 2, 64, 2, 5000)
    drawn = lagging_draws(curriculum, lambda ids: learnable(ids) + (ids < 20) / 2, 64, 2, 5000)
    assert (drawn[2500:] < 20).mean() > 0.6


@pytest.mark.parametrize(("scale", "offset"), [(1000, 0), (1e-9, 0), (3, -200), (1, 1e12)])
def test_the_units_of_rewards_do_not_matter(scale, offset):
    plain, other = Curriculum(40, seed=0), Curriculum(40, seed=0)
    assert play(plain) == play(other, scale=scale, offset=offset)
    assert plain.probabilities() == pytest.approx(other.probabilities())


@pytest.mark.parametrize("outcome", [0, 1, -200.0])
def test_outcomes_that_never_differ_spread_the_draws(outcome):
    curriculum = Curriculum(50, seed=0)
    for _ in range(100):
        curriculum.update(curriculum.sample(10), [outcome] * 10)
    assert curriculum.stats()["effective_size"] > 40


def test_fresh_seeds_never_repeat_and_the_best_scores_stay():
    curriculum, seen = Curriculum(capacity=5, seed=0, staleness_coef=0), set()
    for _ in range(100):
        ids = curriculum.sample(10)
        curriculum.update(ids, scores=-(ids * 7919 % 10007))
        seen |= set(ids.tolist())
    assert len(seen) == curriculum.stats()["new_draws"] == pytest.approx(210, abs=40)
    assert set(curriculum.probabilities()) == {*sorted(seen, key=lambda s: s * 7919 % 10007)[:5]}
    assert min(seen) >= 2**30


@each_size
@each_kind
def test_draws_without_replacement_are_distinct(sizes, kind):
    curriculum = Curriculum(**sizes, seed=0)
    for count in (0, 1, 7, 40, 39, 40, 20):
        ids = curriculum.sample(count, replace=False)
        assert (len(set(ids.tolist())), ids.shape, ids.dtype) == (count, (count,), np.int64)
        curriculum.update(ids, **{kind: ids % 3 * count})
    stats = curriculum.stats()
    assert stats["new_draws"] + stats["replay_draws"] == stats["episodes"] == 147


@each_kind
def test_draws_without_replacement_follow_the_weights(kind):
    curriculum = Curriculum(3, seed=0, staleness_coef=0, temperature=1)
    curriculum.update([0, 1, 2] * 2, **{kind: [0, 0.1, 0.2, 1, 0.7, 0.2]})
    a, b, c = curriculum.probabilities().values()
    left_out = np.mean([2 not in curriculum.sample(2, replace=False) for _ in range(1000)])
    assert left_out == pytest.approx(a * b / (b + c) + b * a / (a + c), abs=0.04)


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        np.array,
        torch.tensor,
        lambda values: np.array(values, np.uint8)[:, None],
        lambda values: torch.tensor(values, dtype=torch.bfloat16, requires_grad=True),
        lambda values: list(torch.tensor(values)),
    ],
)
@pytest.mark.parametrize("singly", [False, True])
def test_ids_and_outcomes_come_in_any_container(form, singly):
    expected, curriculum = Curriculum(9, seed=0), Curriculum(9, seed=0)
    expected.update([3, 8, 3], [True, False, False])
    ids, outcomes = form([3, 8, 3]), form([1, 0, 0])
    for pair in zip(ids, outcomes, strict=True) if singly else [(ids, outcomes)]:
        curriculum.update(*pair)
    assert curriculum.state_dict() == expected.state_dict()


def test_feedback_may_be_late_repeated_and_out_of_order():
    one, other = Curriculum(capacity=9, seed=0), Curriculum(capacity=9, seed=0)
    a, b, c = one.sample(3)
    other.sample(3)
    one.update([a, a, b, c, c], [1, 0, 1, 0, 0])
    other.sample(100)
    for seed, outcome in [(c, 0), (a, 1), (b, 1), (c, 0), (a, 0)]:
        other.update(seed, outcome)
    assert one.probabilities() == pytest.approx(other.probabilities())


def test_an_evicted_id_comes_back_with_a_clean_record():
    curriculum, fresh = Curriculum(5, capacity=1), Curriculum(5, capacity=1)
    curriculum.update([0, 0, 1, 0], [1, 0, 1, 0])
    fresh.update([1, 0], [1, 0])
    assert curriculum.stats()["max_score"] == fresh.stats()["max_score"]
    assert curriculum.probabilities() == {0: 1}


@each_size
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda c, a: c.update([a, 40], [1, 9]), "unknown id 40"),
        (lambda c, a: c.update([a, -1], [1, 9]), "unknown id -1"),
        (lambda c, a: c.update([a, a + 1000], [1, 9]), "unknown id"),
        (lambda c, a: c.update([a + 0.5], [1]), r"unknown id \d+\.5"),
        (lambda c, a: c.update(["maze"], [1]), "ids must be numbers"),
        (lambda c, a: c.update(np.array([True]), [a]), "bool cannot hold"),
        (lambda c, a: c.update([a, a], [9, np.nan]), r"outcomes\[1\] is nan"),
        (lambda c, a: c.update([a, a], [np.inf, 1]), r"outcomes\[0\] is inf"),
        (lambda c, a: c.update([a, a], [9]), "2 ids but 1 outcomes"),
        (lambda c, a: c.update([a], [[[1, 0], [0, 1]]]), r"not \(1, 2, 2\)"),
        (lambda c, a: c.update([a]), "either outcomes or scores"),
        (lambda c, a: c.update([a], [1], scores=[1]), "either outcomes or scores"),
        (lambda c, a: c.update([a], scores=[1]), "given outcomes, not scores"),
        (lambda c, a: c.sample(-1), "count must be a whole number"),
        (lambda c, a: c.sample(10**11), "count must be at most"),
        (lambda c, a: c.sample(2.5), "count must be a whole number"),
        (lambda c, a: c.load_state_dict(None), "not a Curriculum's state"),
        (lambda c, a: c.load_state_dict(Curriculum(70).state_dict()), "has num_tasks 70"),
        (lambda c, a: c.load_state_dict(c.state_dict() | {"format_version": 3}), "version 3"),
        (lambda c, a: c.load_state_dict(c.state_dict() | {"draws": 0, "ids": [1]}), "damaged"),
        (lambda c, a: c.load_state_dict(c.state_dict() | {"outcomes": {}}), "it lacks '"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(sizes, mistake, message):
    curriculum = Curriculum(**sizes, seed=0)
    known = play(curriculum, rounds=2)[0]
    before = curriculum.state_dict()
    with pytest.raises(UserError, match=message):
        mistake(curriculum, known)
    assert curriculum.state_dict() == before


def test_seeds_rounded_to_float32_are_refused():
    curriculum = Curriculum(capacity=10, seed=0)
    ids = np.sort(curriculum.sample(1000))[400:402]
    with pytest.raises(UserError, match="float32 cannot hold"):
        curriculum.update(torch.tensor(ids).float(), [0, 1])


def test_a_small_buffer_takes_any_number_of_tasks():
    curriculum = Curriculum(10**11, capacity=10, seed=0)
    assert 10**10 < max(play(curriculum)) < 10**11


def test_more_distinct_ids_than_tasks_are_refused():
    with pytest.raises(UserError, match="4 distinct ids from 3 tasks"):
        Curriculum(3).sample(4, replace=False)


@pytest.mark.parametrize(
    "wrong",
    [
        {"num_tasks": 0},
        {"num_tasks": ["easy", "hard"]},
        {"capacity": 1.5},
        {"capacity": None},
        {"capacity": 10**11},
        {"capacity": None, "num_tasks": 10**11},
        {"num_edits": 10**11, "generate": id, "mutate": max},
        {"seed": -1},
        {"decay": 2},
        {"replay_prob": "half"},
        {"staleness_coef": np.nan},
        {"temperature": 0},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(UserError, match=next(iter(wrong))):
        Curriculum(**{"capacity": 5} | wrong)


def through_torch(state):
    torch.save(state, "state.pt")
    return torch.load("state.pt")


@each_size
@each_kind
@pytest.mark.parametrize("rounds", [0, 9])
def test_it_resumes_exactly(sizes, kind, rounds):
    curriculum = Curriculum(**sizes, seed=0)
    play(curriculum, kind, rounds, offset=7)
    late, state = curriculum.sample(3), curriculum.state_dict()
    copies = [copy.deepcopy(curriculum), pickle.loads(pickle.dumps(curriculum))]
    for stored in (state, through_torch(state), json.loads(json.dumps(state, allow_nan=False))):
        copies.append(used := Curriculum(**sizes, seed=1))
        play(used, "scores" if stored is state else "outcomes", 3)
        used.load_state_dict(stored)
    ends = []
    for one in (curriculum, *copies):
        one.update(late, **{kind: [1, 2, 3]})
        ends.append((play(one, kind), one.state_dict()))
    assert all(end == ends[0] for end in ends)


@each_kind
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_state_still_loads(kind, version):
    path = ROOT / f"tests/fixtures/format_{version}/curriculum.json"
    stored, curriculum = json.loads(path.read_text())[kind], Curriculum(capacity=4)
    curriculum.load_state_dict(stored["state"])
    now = curriculum.state_dict()
    for name in stored["state"].keys() - {"format_version", "outcomes", "origin", "extremes"}:
        assert now[name] == stored["state"][name]
    assert (now["outcomes"]["squares"] or [0] * 4) == stored["state"]["outcomes"]["squares"]
    assert list(curriculum.probabilities().values()) == pytest.approx(stored["probabilities"])
    curriculum.update(ids := curriculum.sample(8), **{kind: ids % 3})
    assert sum(curriculum.probabilities().values()) == pytest.approx(1)


@pytest.mark.parametrize("size", [5, 1e3, -1e12])
@pytest.mark.parametrize("case", ["first", "on several tasks", "late", "on one task for good"])
def test_huge_rewards_leave_the_learnable_tasks_favoured(size, case):
    curriculum, rng, shares = Curriculum(200, seed=0), np.random.default_rng(0), []
    for batch in range(250):
        if batch == {"first": 0, "on several tasks": 20, "late": 100}.get(case):
            tasks = range(190, 200) if case == "on several tasks" and size > 0 else [199]
            curriculum.update(tasks, [size] * len(tasks))
        ids = curriculum.sample(64)
        rewards = 1.0 * ((ids < 20) & (rng.random(64) < 0.5))
        curriculum.update(ids, rewards + size * (ids == 199) * (case == "on one task for good"))
        shares.append((ids < 20).mean())
    assert np.mean(shares[-40:]) > 0.6


def test_numbers_at_the_limits_of_floats_work_or_are_refused():
    curriculum = Curriculum(2, seed=0)
    for size in (1e-200, 1e140):
        curriculum.update([0, 1, 0], [size, -size, 0])
        assert np.isfinite([*curriculum.probabilities().values()]).all()
    with pytest.raises(UserError, match="within"):
        curriculum.update([0], [1e200])
    with pytest.raises(UserError, match="at most"):
        Curriculum(2**62, capacity=10)


def test_a_group_counts_as_its_episodes_do_in_any_order():
    groups = np.array([[1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]])
    curriculum = Curriculum(3, decay=0.5, staleness_coef=0)
    curriculum.update([0, 1, 2], groups)
    # Four outcomes weigh 1 + 1/2 + 1/4 + 1/8 together.
    rates = np.array([0.5, 0.5, 0.05 / (1.875 + 0.1)])
    weights = (rates * (1.001 - rates)) ** 2
    assert curriculum.probabilities() == pytest.approx(dict(enumerate(weights / weights.sum())))
    assert curriculum.stats()["episodes"] == 12


@each_kind
def test_shuffling_within_groups_changes_nothing(kind):
    rng, one, other = np.random.default_rng(0), Curriculum(9, seed=0), Curriculum(9, seed=0)
    for _ in range(5):
        ids, groups = rng.integers(9, size=6), rng.normal(size=(6, 8))
        one.update(ids, **{kind: groups})
        other.update(ids, **{kind: torch.tensor(rng.permuted(groups, axis=1))})
    assert one.state_dict() == other.state_dict()


def test_among_a_million_tasks_it_soon_favours_the_learnable():
    curriculum, rng = Curriculum(10**6, seed=0), np.random.default_rng(0)
    for _ in range(60):
        ids = curriculum.sample(256, replace=False)
        curriculum.update(ids, rng.random((256, 8)) < learnable(ids)[:, None] / 2)
    assert learnable(ids).mean() > 0.5
    assert len(json.dumps(curriculum.state_dict())) < 10**6


@each_kind
@pytest.mark.parametrize("capacity", [None, 10])
def test_it_resumes_after_tasks_were_added(kind, capacity):
    before, after = Curriculum(20, capacity=capacity, seed=0), Curriculum(50, capacity=capacity)
    play(before, kind)
    after.load_state_dict(json.loads(json.dumps(before.state_dict())))
    assert after.probabilities() == before.probabilities()
    assert len({one for one in play(after, kind, 60) if one >= 20}) > 20
