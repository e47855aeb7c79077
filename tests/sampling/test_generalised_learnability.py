"""SFL's score where there is no success test."""

import numpy as np
import pytest
from support import close, tiny, trained

import uedlab
from uedlab.sampling.outcomes import generalised_learnability

PENDULUM = {"env_name": "Pendulum-v1", "max_episode_steps": 10, "num_workers": 1}


def test_by_hand():
    # Means 1, 1, 4 and 2, so M = 2 and V = 1.5. Deviations 1, 2, 0 and 1.
    returns = np.array([[0, 2], [-1, 3], [4, 4], [1, 3.0]])
    bell = np.exp(-np.array([1, 1, 4, 0]) / 3) / np.sqrt(3 * np.pi)
    expected = np.array([1, 2, 0, 1]) / np.sqrt(2) * bell + 1e-4 * np.array([1, 1, 4, 2])
    close(generalised_learnability(returns), expected, atol=1e-9)
    original = 1 / np.sqrt(2) / (1.5 * np.sqrt(2 * np.pi)) + 2e-4
    close(generalised_learnability(returns, variance_as_width=True)[3], original)


def test_equal_means_drop_the_bell_and_unfinished_episodes_do_not_count():
    returns = np.array([[0, 2, np.nan], [1, 1, 1], [np.nan] * 3])
    close(generalised_learnability(returns), [2**-0.5 + 1e-4, 1e-4, 1e-4], atol=1e-9)


def test_the_ranking_does_not_depend_on_the_rewards_units():
    returns = np.random.default_rng(0).normal(size=(20, 5))
    ranks = [generalised_learnability(scale * returns).argsort().tolist() for scale in (0.01, 0.1)]
    assert ranks[0] == ranks[1]


def test_sfl_uses_it_where_there_is_no_success_test():
    method = trained("sfl", 1, **PENDULUM).method
    kept = [one.score for one in method.shortlist.stored()]
    assert (method.by_success, len(set(kept)), kept) == (False, 3, sorted(kept, reverse=True))
    with pytest.raises(uedlab.UserError, match=r"--sfl_score success needs a success test"):
        uedlab.train(**tiny("sfl", **PENDULUM, sfl_score="success"))
