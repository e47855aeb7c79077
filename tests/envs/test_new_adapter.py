"""An adapter in one file, as the manual shows it, gets the checks, snapshots and eval."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support import ROOT

import uedlab
from uedlab import UserError
from uedlab.envs.saved_simulators import plays_on_alike

SMALL = {"num_envs": 4, "num_steps": 16, "num_threads": 1, "num_workers": 1, "fuse": "none"}
WINDY = {"level_ranges": "{wind: [0.0, 0.08]}"}


@pytest.fixture
def example(own_domains):
    return runpy.run_path(ROOT / "examples" / "step_function_adapter.py")


def test_it_trains_by_default_and_is_evaluated_on_its_verdicts(example):
    run = uedlab.train(env_name="Drift-v0", log_dir="logs", num_env_steps=128, **SMALL, **WINDY)
    assert run.settings["method"] == "auto"
    Path("calm.yaml").write_text("wind: -1.0")
    Path("gale.yaml").write_text("wind: 1.0")
    for name, rate in (("calm", 1), ("gale", 0)):
        results = uedlab.evaluate(run.path, levels=f"{name}.yaml", num_episodes=3, num_workers=1)
        assert results[name].solved_rate == rate


def test_its_episodes_are_saved_and_restored(example):
    domain = uedlab.make_domain("Drift-v0", WINDY | {"num_workers": 1})
    assert domain.restores
    assert plays_on_alike(domain.make_env(2), domain.generate(2, np.random.default_rng(0)))


def ignores_the_wind(place, action, rng, wind):
    return place, 0.0, False


def fails_in_a_calm(place, action, rng, wind):
    return place, 1 / wind, False


def remembers():
    """It counts all steps, which no reset undoes."""
    counts = itertools.count()
    return lambda place, action, rng, wind: (place, float(next(counts) > 300), False)


@pytest.mark.parametrize(
    ("advance", "cause"),
    [
        (ignores_the_wind, "wind changed no random episode"),
        (fails_in_a_calm, "wind has an end at which Faulty-v0 fails"),
        (remembers(), "carries state from one episode to the next"),
    ],
)
def test_its_faults_are_found_before_training(example, advance, cause):
    task = example["start"], advance, spaces.Box(-1, 1, (1,)), spaces.Discrete(2), 40
    example["register_functions"]("Faulty-v0", *task)
    with pytest.raises(UserError, match=cause):
        uedlab.train(env_name="Faulty-v0", dry_run=True, **SMALL, **WINDY)


def test_an_observation_that_its_space_cannot_hold_is_refused(example):
    def start(rng):
        return 1e8 + rng.uniform(-0.5, 0.5, 1)

    def advance(place, action, rng, wind):
        return place + 0.1 * action - wind, wind, False

    task = start, advance, spaces.Box(0, 1e9, (1,), np.float32), spaces.Discrete(2), 10
    example["register_functions"]("Far-v0", *task)
    with pytest.raises(UserError, match="float32"):
        uedlab.train(env_name="Far-v0", dry_run=True, **SMALL, **WINDY)


def test_the_step_limit_cuts_episodes_off_and_survives_a_snapshot(example):
    flags = WINDY | {"num_workers": 1, "max_episode_steps": 3}
    domain = uedlab.make_domain("Drift-v0", flags)
    domain.try_out()
    env = domain.make_env(2)
    lanes = np.arange(2)
    left = np.zeros(2, int)
    env.reset(lanes, domain.generate(2, np.random.default_rng(0)))
    env.step(left)
    snapshot = env.snapshot(lanes[:1])
    env.step(left)
    env.restore(lanes[1:], snapshot)
    endings = [env.step(left).truncated.tolist() for _ in range(3)]
    assert endings == [[True, False], [False, True], [False, False]]
