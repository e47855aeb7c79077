"""95% intervals hold their level where each run either learns or fails."""

import functools
import itertools

import numpy as np
import pytest
from scipy.stats import binom

from uedlab.reports import statistics
from uedlab.sweeps.compare import verdict

SEEDS = [2, 3, 5]
CHANCES = np.linspace(0, 1, 41)


def scores_with(wins, seeds):
    return (np.arange(seeds) < wins).astype(float)


def covers(estimate, truth):
    """An interval that is left out claims nothing."""
    _, low, high = estimate
    return low is None or low - 1e-9 <= truth <= high + 1e-9


def estimates(scores, is_rate):
    return [
        statistics.mean(scores, is_rate),
        statistics.interquartile_mean(scores, is_rate, resamples=100),
        statistics.optimality_gap(scores, 1, is_rate),
    ]


def truths(chance):
    return [chance, np.clip(2 * chance - 0.5, 0, 1), 1 - chance]


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("is_rate", [True, False])
def test_a_reports_intervals_hold_at_every_chance_of_learning(seeds, is_rate):
    """There are so few outcomes that each can be weighed by its probability."""
    outcomes = [estimates(scores_with(wins, seeds)[:, None], is_rate) for wins in range(seeds + 1)]
    for chance in CHANCES:
        hits = [list(map(covers, outcome, truths(chance))) for outcome in outcomes]
        assert (binom.pmf(range(seeds + 1), seeds, chance) @ hits).min() >= 0.95
    for _, low, high in itertools.chain(*outcomes):
        assert 0 <= low < high <= 1 if is_rate else low is None or low < high


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("chance", [0.1, 0.5])
def test_they_hold_in_a_simulation_of_several_tests_that_are_each_won_or_lost(seeds, chance):
    rng = np.random.default_rng(0)
    hits = []
    for _ in range(100):
        scores, others = (rng.random((2, seeds, 3)) < chance).astype(float)
        found = [*estimates(scores, is_rate=True), statistics.improvement(scores, others)]
        assert all(0 <= low < high <= 1 for _, low, high in found)
        hits.append(list(map(covers, found, [*truths(chance), 0.5])))
    assert np.mean(hits, axis=0).min() >= 0.95


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("is_rate", [True, False])
def test_the_interval_of_a_difference_holds_at_every_pair_of_chances(seeds, is_rate):
    wins = range(seeds + 1)
    outcomes = [
        statistics.difference(scores_with(ours, seeds), scores_with(theirs, seeds), is_rate)
        for ours, theirs in itertools.product(wins, wins)
    ]
    weights = {chance: binom.pmf(wins, seeds, chance) for chance in CHANCES}
    for ours, theirs in itertools.product(CHANCES, CHANCES):
        hits = [covers(outcome, ours - theirs) for outcome in outcomes]
        assert np.outer(weights[ours], weights[theirs]).ravel() @ hits >= 0.95
    assert not is_rate or all(-1 <= low < high <= 1 for _, low, high in outcomes)


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("row", ["solved_rate:a", "cvar:10"])
def test_compare_seldom_claims_an_effect_between_sides_that_are_alike(seeds, row):
    @functools.cache
    def claims(*wins):
        sides = [[{row: x, "test_returns:a": x} for x in scores_with(k, seeds)] for k in wins]
        return "cannot tell" not in verdict("auto", sides)[0]

    rng = np.random.default_rng(0)
    for chance in (0.1, 0.3, 0.5):
        draws = rng.binomial(seeds, chance, (10_000, 2))
        assert np.mean([claims(*wins) for wins in draws.tolist()]) <= 0.05


def test_two_seeds_claim_nothing_of_scores_that_may_fall_into_two_clusters():
    _, low, high = statistics.difference(np.array([480.0, 481]), np.array([20.0, 21]))
    assert low < 0 < 460 < high


def test_three_wins_against_three_losses_are_enough_and_two_are_not():
    assert statistics.difference(np.ones(3), np.zeros(3), is_rate=True).low > 0
    assert statistics.difference(np.ones(2), np.zeros(2), is_rate=True).low < 0


def test_a_tie_gives_the_binomial_interval_for_a_rate_and_none_for_a_return():
    assert statistics.mean(np.ones((3, 4)), is_rate=True) == pytest.approx((1, 0.025 ** (1 / 3), 1))
    assert statistics.mean(np.full((3, 1), -200.0)) == (-200, None, None)
    assert statistics.mean(np.array([[0.1 + 0.2], [0.3]])).low is None
