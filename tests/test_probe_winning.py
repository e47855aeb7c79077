"""What `uedlab probe` says of whether a failing level can be won."""

import random
import threading
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from support import maze

import uedlab
from uedlab.probing import ProbeSettings, clock, maps, winning
from uedlab.probing.failures import Failure
from uedlab.probing.subject import Subject

pytestmark = pytest.mark.usefixtures("own_domains")
CODE = [1, 2, 1, 1, 2]


class Lock(gymnasium.Env):
    """Only `CODE` wins. With `dice`, its first step also needs luck, which shows only at the end.

    Args:
        dice: The kind of generator that decides it.
        is_opaque: Whether it holds something that cannot be copied.
        on_step: Gets each action.
    """

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, dice=None, is_opaque=False, on_step=lambda action: None):
        self.kind = dice
        self.handle = threading.Lock() if is_opaque else None
        self.on_step = on_step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dice = (self.kind or np.random.default_rng)(int(self.np_random.integers(2**31)))
        self.place = 0
        self.is_lucky = True
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.on_step(action)
        if self.kind and not self.place:
            self.is_lucky = self.dice.random() < 0.4
        is_right = action == CODE[self.place]
        self.place += is_right
        is_open = self.place == len(CODE)
        won = bool(is_open and self.is_lucky)
        observation = np.float32([self.place, 0])
        return observation, float(won), is_open or not is_right, False, {"is_success": won}


@pytest.fixture(autouse=True)
def _no_map(monkeypatch):
    monkeypatch.setattr(maps, "picture", lambda *_: b"")


def probed(limit=9, flags=None, **options):
    """The failures of a policy that always loses at once, and the page."""
    uedlab.register_env("Lock-v0", lambda: TimeLimit(Lock(**options), limit))
    flags = {"num_episodes": 10, "num_failures": 1, "num_workers": 1} | (flags or {})
    found = uedlab.probe(lambda observation: 0, "Lock-v0", **flags)
    return found.failures, found.page.read_text()


def test_the_scout_shows_that_a_level_can_be_won():
    [failure], page = probed()
    assert failure.path.tolist() == CODE
    assert "It can be won: the scout found a path of 5 steps, which won 10 of 10 replays." in page


@pytest.mark.parametrize("options", [{"limit": 4}, {"flags": {"fail_below": 2}}])
def test_a_way_past_the_step_limit_or_under_the_bar_is_no_path_and_no_proof(options):
    [failure], page = probed(**options)
    assert failure.can_be_won is failure.path is None
    assert "which does not show that there is none" in page
    assert "cannot be won" not in page


@pytest.mark.parametrize("dice", [np.random.default_rng, np.random.RandomState, random.Random])
def test_luck_early_in_a_path_shows_no_sure_win(dice):
    failures, page = probed(dice=dice, flags={"num_failures": 5})
    assert not any(failure.can_be_won for failure in failures)
    lucky = [failure for failure in failures if failure.path is not None]
    assert page.count("That shows no sure win.") == len(lucky) > 0


def test_an_env_that_repeats_its_luck_is_not_said_to_have_had_new_luck():
    [failure], _ = probed(is_opaque=True)
    assert failure.can_be_won.endswith("5 steps, with whatever luck the level's seed gives")


def test_an_action_that_the_env_refuses_ends_the_search_but_not_the_probe(monkeypatch):
    def refuse(action):
        if action == 2 and searched:  # the checks at the start never met it
            raise ValueError("<not> allowed")

    def look_into(search, failure):
        searched.append(failure)
        plain_look_into(search, failure)

    searched = []
    plain_look_into = winning._LevelSearch.look_into
    monkeypatch.setattr(winning._LevelSearch, "look_into", look_into)
    [failure], page = probed(limit=4, on_step=refuse)
    assert failure.can_be_won is None
    assert "The scout stopped, because" in page and "&lt;not&gt; allowed" in page


@pytest.mark.parametrize(
    ("seconds", "is_opaque", "words"),
    [(60, False, "found no path in"), (60, True, "found no path in"), (12, False, "had no time")],
)
def test_the_search_keeps_to_the_budget(monkeypatch, seconds, is_opaque, words):
    def tick(action):
        world.seconds += 0.01

    world = SimpleNamespace(seconds=0.0)
    timers = SimpleNamespace(monotonic=lambda: world.seconds, process_time=lambda: 0.0)
    monkeypatch.setattr(clock, "time", timers)
    flags = {"max_core_minutes": seconds / 60, "num_failures": 8}
    failures, _ = probed(4, flags, is_opaque=is_opaque, on_step=tick)
    assert world.seconds < seconds
    assert {words in failure.doubt for failure in failures} == {True}


def verdicts(levels, **flags):
    subject = Subject("pretrained:maze", ProbeSettings(**flags))
    failures = [Failure(level, 10, 0.0) for level in levels]
    winning.ask_solver_and_students(subject, failures)
    winning.ask_scout(subject, failures)
    return [failure.can_be_won or failure.doubt for failure in failures]


def test_a_solver_has_the_last_word_and_heeds_the_bar():
    levels = [maze("#####", "#>.G#", "#####"), maze("#####", "#>#G#", "#####")]
    cannot = "A solver shows that it cannot be won."
    assert verdicts(levels) == ["a solver wins it", cannot]
    assert verdicts(levels, fail_below=0.5) == ["a solver wins it", cannot]
    assert verdicts(levels, fail_below=0.999) == [cannot, cannot]


def test_a_way_that_is_longer_than_the_step_limit_is_no_win(monkeypatch):
    monkeypatch.setattr("uedlab.envs.domains.multigrid.domain.MazeDomain.max_steps", 1)
    subject = Subject("pretrained:maze", ProbeSettings())
    failure = Failure(maze("#####", "#>.G#", "#####"), 10, 0.0)
    winning.ask_solver_and_students(subject, [failure])
    assert failure.can_be_won is None


def coin_step(state, action):
    """The third step wins, if the level has no coin or the first step tossed it well."""
    if state[1] == 0:
        state[2] = state[0] == 0 or np.random.random() < 0.9
    state[1] += 1
    won = action == 1 and state[1] == 3 and state[2] == 1
    return 1.0 * won, won or action == 0, won


def test_a_games_sure_levels_are_told_from_its_lucky_ones():
    uedlab.register_game(
        "Coin-v0",
        generate=lambda rng: np.array([rng.integers(2), 0, 0]),
        reset=lambda level: level,
        step=coin_step,
        observe=lambda state: state[:2],
        action_space=spaces.Discrete(2),
        max_steps=3,
    )
    found = uedlab.probe(lambda observation: 0, "Coin-v0", num_episodes=10, num_failures=2)
    sure, lucky = sorted(found.failures, key=lambda failure: failure.level[0])
    assert sure.can_be_won == "the scout found a path of 3 steps, which won 100 of 100 replays"
    assert lucky.can_be_won is None and "no sure win" in lucky.doubt
