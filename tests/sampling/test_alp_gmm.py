import numpy as np
from support import close, reference

import uedlab
from uedlab.envs.boxes import BoxDomain
from uedlab.methods.alp_gmm import ProgressSampler
from uedlab.samplers.episodes import Episode
from uedlab.util.sections import Settings


class Cube(BoxDomain):
    names, low, high, return_bounds = "xyz", np.zeros(3), np.ones(3), (-200, 350)
    make_env = None


def sampler_with(alp_fit_interval=250, alp_random_share=0.2):
    domain, rng = Cube("cube", Settings()), np.random.default_rng(0)
    return ProgressSampler(domain, rng, alp_fit_interval, alp_random_share)


def test_progress_matches_dcd():
    for case in reference("curricula_cases.json")["learning_progress"]:
        for interval in (250, 7):  # with and without the tree
            sampler = sampler_with(alp_fit_interval=interval)
            played = zip(np.array(case["tasks"]), case["returns"], strict=True)
            close([sampler.record(*episode) for episode in played], case["alp"])


def test_progress_is_the_gap_to_the_nearest_earlier_task():
    sampler = sampler_with()
    assert [sampler.record(np.full(3, k / 5), 55.0 * k) for k in range(6)] == [0] * 6
    close(sampler.record(np.full(3, 0.41), 0), 0.2)
    close(sampler.record(np.full(3, 1.9), 1000), 1 - 475 / 550)


def share_near_the_origin(random_share):
    """Returns vary only where x < 0.2."""
    sampler, rng = (
        sampler_with(alp_fit_interval=150, alp_random_share=random_share),
        np.random.default_rng(1),
    )
    levels = sampler.sample(150)
    returns = np.where(levels[:, 0] < 0.2, rng.uniform(-200, 350, 150), 0)
    sampler.observe([Episode(*pair, 1, False) for pair in zip(levels, returns, strict=True)])
    assert not sampler.playing
    return (sampler.sample(500)[:, 0] < 0.3).mean()


def test_levels_come_from_where_returns_change():
    assert share_near_the_origin(0.2) > 0.7
    assert 0.2 < share_near_the_origin(1) < 0.4


def test_the_unit_box_spans_a_domains_ranges():
    domain = uedlab.make_domain("BipedalWalker-POET-v0")
    close(
        domain.from_unit(np.full((1, 5), 0.5), np.random.default_rng(0))[0, :5], [5, 5, 5, 2.5, 2.5]
    )
