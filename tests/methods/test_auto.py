"""The default curriculum's shares, its score and its guard."""

import numpy as np
import pytest
from gymnasium import spaces

import uedlab
from uedlab.methods.auto import Guard
from uedlab.sampling.episodes import Steps
from uedlab.sampling.scores import scores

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
    run = uedlab.train(env_name="Liar-v0", **flags, recurrent_agent=False, network_width=16)
    assert run.settings["method"] == "auto"
    return uedlab.evaluate(run, "Liar-v0").solved_rate


def test_the_guard_gives_way_to_dr_when_the_curriculum_does_harm():
    assert trained_with_a_misleading_mutator() > 0.8


def test_without_the_guard_that_curriculum_ruins_the_student(monkeypatch):
    monkeypatch.setattr(Guard, "share", 1.0)
    assert trained_with_a_misleading_mutator() < 0.6


def test_noise_alone_does_not_set_off_the_guard():
    guard, rng, trusts = Guard(), np.random.default_rng(0), []
    for _ in range(3000):
        guard.note(1.0 * (rng.random(40) < 0.8), longest=2)
        trusts.append(guard.trust)
    assert np.mean(trusts) > 0.95


def test_the_quick_successes_that_end_first_do_not_set_the_guards_standard():
    guard = Guard()
    for cycle in range(40):
        guard.note(np.ones(100) if cycle < 16 else np.arange(100) % 2, longest=16)
    assert guard.spells == 1 and guard.best[0] == 0.5


def test_effort_counts_the_length_unless_steps_are_paid_for():
    columns = {"rewards": np.array([0, 0, 1, 1, 1, 1.0]), "values": np.full(6, 0.5)}
    steps = Steps(np.array([3, 3]), columns | {"targets": np.array([0, 1, 1, 0, 0, 1.0])})
    assert scores["effort"].of_episodes(steps)[0].tolist() == [0.5 + 3 / 3, 1.0]
