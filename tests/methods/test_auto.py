"""The default curriculum's shares, its score and its guard."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

import uedlab
from uedlab.samplers.episodes import Steps
from uedlab.samplers.scores import scores
from uedlab.sampling.default_rule import CHILD_PROB, REPLAY_PROB, DefaultRule
from uedlab.sampling.progress import Progress, Window

pytestmark = pytest.mark.usefixtures("own_domains")


def answer(state, action):
    is_right = action == state[0] ^ state[1]
    return 1.0 * is_right, True, is_right


def trained_with_a_misleading_mutator():
    """The solve rate on random levels. Edited ones pay for the other answer, and look the same."""
    uedlab.register_game(
        "Liar-v0",
        generate=lambda rng: np.array([rng.integers(2), 0, rng.integers(10**6)]),
        mutate=lambda level, rng: np.array([level[0], 1, rng.integers(10**6)]),
        reset=lambda level: level.copy(),
        step=answer,
        observe=lambda state: state[:1].astype(np.float32),
        action_space=spaces.Discrete(2),
        max_steps=1,
    )
    flags = {"num_envs": 64, "num_steps": 8, "num_env_steps": 80_000, "num_threads": 1}
    flags |= {"scout": False}
    run = uedlab.train(env_name="Liar-v0", **flags, recurrent_agent=False, network_width=16)
    assert run.settings["method"] == "auto"
    return uedlab.evaluate(run, "Liar-v0").solved_rate


def test_the_guard_gives_way_to_dr_when_the_curriculum_does_harm():
    assert trained_with_a_misleading_mutator() > 0.8


def test_without_the_guard_that_curriculum_ruins_the_student(monkeypatch):
    always_stopped = Window(0.0, 0.0, has_risen=False, has_fallen=False, has_stopped=True)
    monkeypatch.setattr(Progress, "note", lambda *_: always_stopped)
    assert trained_with_a_misleading_mutator() < 0.6


def windows(cycles, longest=2):
    progress = Progress()
    return [window for returns in cycles if (window := progress.note(returns, longest))]


def test_a_rise_a_stop_and_a_fall_are_told_apart():
    rates = np.repeat([0.2, 0.6, 0.6, 0.3], 8)
    found = windows(1.0 * (np.arange(100) < 100 * rate) for rate in rates)
    assert [window.mean for window in found] == pytest.approx([0.2, 0.6, 0.6, 0.3])
    assert [window.has_risen for window in found] == [False, True, False, False]
    assert [window.has_stopped for window in found] == [False, False, True, True]
    assert [window.has_fallen for window in found] == [False, False, False, True]


@pytest.mark.parametrize("episodes", [4, 40])
def test_noise_alone_is_seldom_a_fall(episodes):
    rng = np.random.default_rng(0)
    found = windows(1.0 * (rng.random(episodes) < 0.8) for _ in range(3000))
    assert np.mean([window.has_fallen for window in found]) < 0.1


def test_large_windows_do_not_fall_short_of_a_small_lucky_one():
    """More episodes are fresh once the shares have been halved, so windows grow."""
    lucky, usual, worse = np.arange(8) < 7, np.arange(100) < 65, np.arange(100) < 55
    found = windows([lucky] * 8 + [usual] * 8 + [worse] * 8)
    # The margin is 4 * sqrt(1 / 64 + 1 / 800) = 0.52 deviations: 0.248, and then 0.259.
    assert [window.mean for window in found] == pytest.approx([0.875, 0.65, 0.55])
    assert [window.has_fallen for window in found] == [False, False, True]


@pytest.mark.parametrize(("solve_rate", "episodes"), [(0.83, 100), (0.5, 20)])
def test_a_long_run_with_a_steady_student_keeps_its_curriculum(solve_rate, episodes):
    rng = np.random.default_rng(0)
    rules = SimpleNamespace(replay_prob=REPLAY_PROB, child_prob=CHILD_PROB)
    rule, trusts = DefaultRule(SimpleNamespace(rules=rules), most_edits=4), []
    for _ in range(12_000):
        rule.set_shares()
        fresh = rng.poisson(episodes * (1 - rules.replay_prob - rules.child_prob))
        rule.note(1.0 * (rng.random(fresh) < solve_rate), longest=8)
        trusts.append(rule.trust)
    assert np.mean(trusts[6000:]) > 0.9


def test_the_quick_successes_that_end_first_set_no_standard():
    progress = Progress()
    for _ in range(16):
        progress.note(np.ones(100), longest=1)
    found = [progress.note(np.arange(100) % 2, longest=16) for _ in range(40)]
    assert progress.best[0] == 0.5
    assert not any(window.has_fallen for window in found if window)


def test_effort_counts_the_length_unless_steps_are_paid_for():
    columns = {"rewards": np.array([0, 0, 1, 1, 1, 1.0]), "values": np.full(6, 0.5)}
    steps = Steps(np.array([3, 3]), columns | {"targets": np.array([0, 1, 1, 0, 0, 1.0])})
    assert scores["effort"].of_episodes(steps)[0].tolist() == [0.5 + 3 / 3, 1.0]
