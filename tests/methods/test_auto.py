"""The default curriculum's shares, its score and its guard."""

import numpy as np
import pytest
from gymnasium import spaces

import uedlab
from uedlab.samplers.episodes import Steps
from uedlab.samplers.scores import scores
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
