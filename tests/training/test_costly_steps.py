"""A slow simulator's run fits its budget. The clock here moves only when the env steps."""

import gymnasium
import pytest
from support import rows

import uedlab
from uedlab.config.rollout_size import for_costly_steps
from uedlab.sweeps.compare import _sizes_of_worst_case
from uedlab.training.resolve import resolve
from uedlab.training.step_cost import rounded

pytestmark = pytest.mark.usefixtures("own_domains")
SLOW = {"env_name": "Slow-v0", "log_dir": "logs", "screenshot_interval": 0}
RECIPE = {
    "num_processes": 16,
    "num_steps": 128,
    "num_mini_batch": 4,
    "adv_num_mini_batch": 1,
    "carry_episodes": True,
    "step_seconds": 0.032,
    "max_core_minutes": 1,
}


@pytest.fixture
def slow(monkeypatch):
    """Registers an env at 30 steps a second, and gives the clock."""

    class Clock:
        now = 0.0

    class Slow(gymnasium.Wrapper):
        def step(self, action):
            Clock.now += 1 / 30
            return self.env.step(action)

    def register(make=lambda: gymnasium.make("CartPole-v1")):
        uedlab.register_env("Slow-v0", lambda: Slow(make()))
        return Clock

    monkeypatch.setattr("time.process_time", lambda: Clock.now)
    return register


class Unwinnable(gymnasium.Wrapper):
    """It keeps the scout at work, and restores only by playing its actions again."""

    def __init__(self):
        super().__init__(gymnasium.make("MountainCar-v0", max_episode_steps=50))
        self.uncopyable = (one for one in ())

    def step(self, action):
        observation, _, _, truncated, _ = self.env.step(action)
        return observation, 0.0, False, truncated, {"is_success": False}


def test_costs_are_rounded_to_the_middle_of_their_band():
    costs = [0.0009, 0.001, 0.0039, 0.0041, 1 / 30]
    assert [*map(rounded, costs)] == pytest.approx([0, 0.002, 0.002, 0.008, 0.032])


def test_a_cycle_is_halved_until_it_fits_and_given_sizes_stay():
    # A 24th of a minute is 78 steps.
    fitted = {"num_processes": 2, "num_steps": 32, "num_mini_batch": 2}
    assert for_costly_steps(RECIPE, {}).values == fitted | {"log_interval": 1, "test_interval": 0}
    given = {"num_processes": 16, "test_levels": "levels"}
    assert for_costly_steps(RECIPE, given).values == (
        fitted | {"num_processes": 16, "num_steps": 4, "log_interval": 1}
    )
    assert for_costly_steps(RECIPE | {"step_seconds": 0.001}, {}).values == {}


@pytest.mark.parametrize("has_work_for_the_scout", [False, True])
def test_a_run_makes_many_updates_and_ends_on_time(slow, has_work_for_the_scout):
    clock = slow(Unwinnable) if has_work_for_the_scout else slow()
    run = uedlab.train(**SLOW, max_core_minutes=1)
    assert 54 < clock.now < 66
    assert run.counters.student_grad_updates >= 12
    assert len(rows(run.path)) == run.counters.cycles
    assert (run.history[-1]["scout_steps"] > 0) == has_work_for_the_scout


def test_what_was_chosen_is_stored_and_a_resumed_run_keeps_it(slow):
    clock = slow()
    first = uedlab.train(**SLOW, max_core_minutes=1, xpid="run")
    assert first.settings["step_seconds"] == pytest.approx(0.032)
    clock.now = 0.0
    second = uedlab.train(log_dir="logs", xpid="run", checkpoint=True, max_core_minutes=3)
    assert second.settings["num_steps"] == first.settings["num_steps"] == 32
    assert second.counters.cycles == pytest.approx(first.counters.cycles + 120 * 30 / 64, abs=1)


def test_without_a_budget_of_time_a_cycle_takes_seconds(slow):
    slow()
    settings = resolve(SLOW | {"num_workers": 1}).settings
    assert 5 * 30 <= settings["num_processes"] * settings["num_steps"] <= 10 * 30


def test_the_stored_cost_gives_the_same_sizes_on_a_quicker_machine():
    flags = {"env_name": "CartPole-v1", "max_core_minutes": 1}
    assert resolve(flags).settings["num_steps"] == 128
    settings = resolve(flags | {"step_seconds": 0.032}).settings
    assert (settings["num_processes"], settings["num_steps"]) == (2, 32)
    # A minute is 18 episodes of 100 steps.
    assert _sizes_of_worst_case(settings) == {"cvar_num_levels": 20, "cvar_num_episodes": 1}


def test_a_budget_that_the_start_uses_up_still_trains_and_warns(slow, capsys):
    slow()
    run = uedlab.train(**SLOW, max_core_minutes=0.05)
    assert run.counters.student_grad_updates >= 4
    assert "will overrun its budget of 3" in capsys.readouterr().err
