"""`uedlab probe`, on an environment with a planted pocket of failures."""

import html
import json
import re
import shlex
import signal
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from support import balance

import uedlab
from uedlab.probing import ProbeSettings, clock, maps
from uedlab.probing.subject import Subject
from uedlab.util.errors import Interrupted, UserError

pytestmark = pytest.mark.usefixtures("own_domains")
RANGES = "{idle: [0.0, 1.0], x: [0.0, 1.0], '<y>': [0.0, 1.0]}"


class Pocket(gymnasium.Env):
    """One step, which fails on 1% of the ranges."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        x, y, idle = map(self.values.get, ("x", "<y>", "idle"))
        fails = 0.7 < x < 0.8 and 0.1 < y < 0.2
        return np.float32([idle]), float(not fails), True, False, {}


def pocket(**flags):
    uedlab.register_env("Pocket-v0", Pocket, lambda env, **values: setattr(env, "values", values))
    flags = {"level_ranges": RANGES, "fail_below": 0.5, "num_workers": 1} | flags
    return uedlab.probe(lambda observation: 0, "Pocket-v0", **flags)


def test_the_policy_gets_the_threads_that_are_asked_for():
    threads = set()

    def policy(observation):
        threads.add(torch.get_num_threads())
        return 0

    flags = {"num_episodes": 10, "num_failures": 0, "num_workers": 1}
    uedlab.probe(policy, "CartPole-v1", num_threads=2, **flags)
    assert 2 in threads


def test_it_finds_a_planted_pocket():
    found = pocket(num_episodes=6000, max_failure_rate=0.002, num_failures=4)
    _, low, high = found.failure_rate
    assert low < 0.01 < high < low + 0.006 and not found.passed
    assert [*found.importance][-1] == "idle" and found.importance["idle"] < 0.02
    x, y, idle = map(found.safe_ranges.get, ("x", "<y>", "idle"))
    assert (
        idle[1] - idle[0] > 0.99 and (x[1] < 0.72 or y[0] > 0.18) and min(np.ptp([x, y], 1)) > 0.65
    )
    assert len(found.failures) == len(list(Path("probe/levels").iterdir())) == 4
    for one in found.failures:
        assert (one.failed, one.can_be_won) == (10, None)
        assert one.shrunk[0] == 0.5 and 0.7 < one.shrunk[1] <= one.level[1] < 0.8
    page = found.page.read_text()
    assert "&lt;y&gt;" in page and "<y>" not in page and Path("probe/map.png").exists()
    code = html.unescape(re.search("<code>(.*?)</code>", page)[1])
    assert eval(code, {"uedlab": uedlab, "policy": lambda seen: 0}).failure_rate[0] == 1


def test_two_measures_that_matter_only_together_rank_first():
    rng = np.random.default_rng(0)
    columns = dict(zip("cab", rng.random((3, 3000)), strict=True))
    ranking = maps.ranked(columns, 1.0 * ((columns["a"] > 0.5) ^ (columns["b"] > 0.5)))
    assert [*ranking][-1] == "c" and ranking["c"] < 0.03 < 0.9 < ranking["a"]


def test_the_interval_is_clopper_and_pearsons():
    assert maps.rate_with_interval(np.zeros(10)) == pytest.approx((0, 0, 1 - 0.025**0.1))


def test_without_a_success_test_it_shows_the_lowest_returns():
    found = pocket(num_episodes=1000, fail_below=None)
    assert found.failure_rate is None and found.failures[0].mean_return == 0
    assert "The lowest returns" in found.page.read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"level_ranges": "{x: [1, 0]}"}, "x needs finite bounds"),
        ({"max_failure_rate": 5}, "--max_failure_rate cannot be 5"),
        ({"max_failure_rate": 0.1, "fail_below": None}, "needs --fail_below"),
        ({"fail_below": "low"}, "--fail_below cannot be"),
        ({"out": "mine"}, "holds your files"),
        ({"out": "mine/levels/a.txt/b"}, "no folder to write in"),
    ],
)
def test_what_is_wrong_is_named_before_any_work(flags, cause):
    Path("mine/levels").mkdir(parents=True)
    Path("mine/levels/a.txt").touch()
    with pytest.raises(UserError, match=cause):
        pocket(**flags)
    assert not Path("probe").exists()


def test_a_runs_failures_are_filmed_and_replayed_and_set_the_status(cli):
    small = {"num_envs": 4, "num_steps": 16, "num_env_steps": 64, "test_env_names": ""}
    run = uedlab.train(preset="maze_dr", log_dir="logs", **small)
    flags = ["--num_episodes=30", "--num_failures=2", "--reference=pretrained:maze"]
    assert cli("probe", run.path, *flags, "--max_failure_rate=1")[0] == 0
    status, _, notices = cli("probe", run.path, *flags, "--max_failure_rate=0.01")
    assert status == 1 and "above --max_failure_rate" in notices
    page = Path("probe/index.html").read_text()
    assert page.count("a solver wins it") == len(list(Path("probe/gifs").glob("*.gif"))) == 2
    words = shlex.split(html.unescape(re.search("<code>(.*?)</code>", page)[1]))
    assert cli(*words[words.index("eval") :], "--num_episodes=2")[0] == 0
    assert list(Path("videos").glob("*.gif"))


class Cliff(gymnasium.Env):
    """It fails at its second step where x is under 0.3, and otherwise wins at its fortieth."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, world, x=0.5):
        self.world = world
        self.x = x

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.steps += 1
        self.world.seconds += self.world.seconds_per_step
        if self.world.seconds > self.world.signal_at:
            self.world.signal_at = np.inf
            signal.raise_signal(signal.SIGTERM)
        has_won = self.steps == 40
        has_fallen = self.steps == 2 and self.x < 0.3
        info = {"is_success": True} if has_won else {}
        return np.float32([self.x]), float(has_won), has_won or has_fallen, False, info


@pytest.fixture
def world(monkeypatch):
    """The probe's clock shows only the time that `Cliff`'s steps would take, at 30 a second."""
    world = SimpleNamespace(seconds=0.0, seconds_per_step=1 / 30, signal_at=np.inf)
    timers = SimpleNamespace(monotonic=lambda: world.seconds, process_time=lambda: 0.0)
    monkeypatch.setattr(clock, "time", timers)
    monkeypatch.setattr(maps, "picture", lambda *_: b"")
    uedlab.register_env("Cliff-v0", lambda x=0.5: TimeLimit(Cliff(world, x), 50))
    return world


def cliff(**flags):
    usual = {"level_ranges": "{x: [0.0, 1.0]}", "fail_below": 0.5, "num_workers": 1}
    return uedlab.probe(lambda observation: 0, "Cliff-v0", **usual | flags)


def episodes():
    return np.loadtxt("probe/episodes.csv", delimiter=",", skiprows=1, ndmin=2)


@pytest.mark.parametrize("minutes", [0.2, 1])
def test_a_budget_is_used_and_kept_and_no_short_episode_is_favoured(world, capsys, minutes):
    cliff(num_episodes=100, num_failures=0)
    whole = episodes()
    world.seconds = 0
    found = cliff(num_episodes=100, max_core_minutes=minutes)
    assert 0.6 < world.seconds / (60 * minutes) <= 1
    count = len(episodes())
    assert episodes().tolist() == whole[:count].tolist()
    assert found.failure_rate[0] == whole[:count, -1].mean()
    said = capsys.readouterr().err
    assert f"of {count} random levels" in said and "ran out short of 100 episodes" in said
    assert all(failure.level[0] < 0.3 for failure in found.failures)


@pytest.mark.slow
def test_the_failure_rate_under_a_short_budget_is_right_on_average(world):
    flags = {"max_core_minutes": 0.25, "num_failures": 0}
    rates = [cliff(seed=seed, **flags).failure_rate[0] for seed in range(40)]
    assert np.mean(rates) == pytest.approx(0.3, abs=0.06)


def test_an_env_that_speaks_only_when_it_is_won_is_judged_by_what_the_probe_hears(world):
    flags = {"fail_below": None, "num_failures": 0, "num_episodes": 20, "max_core_minutes": 5}
    found = cliff(level_ranges="{x: [0.0, 0.35]}", **flags)
    x, _, failed = episodes().T
    assert failed[0] == 1 and failed.tolist() == (x < 0.3).tolist()
    assert found.failure_rate[0] == failed.mean() < 1


def test_a_budget_in_which_no_episode_ends_writes_nothing(world):
    with pytest.raises(uedlab.Unfinished, match="no episode ended"):
        cliff(max_core_minutes=0.01, level_ranges="{x: [0.5, 1.0]}")
    assert world.seconds <= 0.6 and not Path("probe").exists()


def test_a_stopped_probe_writes_its_page_from_most_of_what_it_played(world):
    world.signal_at = 120
    with pytest.raises(Interrupted):
        cliff()
    rows = episodes()
    assert world.seconds < 122 and np.where(rows[:, -1], 2, 40).sum() / 30 > 60
    assert json.loads(Path("probe/summary.json").read_text())["episodes"] == len(rows)
    page = Path("probe/index.html").read_text()
    assert "SIGTERM stopped the probe" in page and page.count("It failed 1 of 1.") == 8


def test_the_sizes_of_the_batches_change_no_episode(monkeypatch):
    monkeypatch.setattr(maps, "picture", lambda *_: b"")
    results = []
    for largest in (1, 64):
        monkeypatch.setattr("uedlab.probing.survey._LARGEST_BATCH", largest)
        uedlab.probe("pretrained:maze", num_episodes=20, num_failures=0)
        results.append(episodes().tolist())
    assert results[0] == results[1]


def test_a_range_with_no_effect_is_refused_unless_the_flag_that_is_named_keeps_it(world):
    uedlab.register_env("Deaf-v0", lambda: Cliff(world), lambda env, x: None)
    flags = {"level_ranges": "{x: [0.0, 1.0]}", "num_episodes": 10, "num_failures": 0}
    flags["num_workers"] = 1
    with pytest.raises(UserError, match="--allow_idle_ranges"):
        uedlab.probe(lambda observation: 0, "Deaf-v0", **flags)
    found = uedlab.probe(lambda observation: 0, "Deaf-v0", allow_idle_ranges=True, **flags)
    assert found.failure_rate[0] == 0


def test_an_episode_that_blew_up_fails_whatever_its_return():
    subject = Subject("pretrained:maze", ProbeSettings(fail_below=0.5))
    subject.domain.blew_up = lambda reported: reported < 0
    failures = subject.failures_among(np.array([9, 9, 0]), np.array([-1, 1, 1]))
    assert failures.tolist() == [1, 0, 1]


def test_a_probe_keeps_its_input_and_the_users_files(world):
    cliff(num_episodes=20, num_failures=2)
    Path("probe/levels/3-mine.txt").write_text("x: 0.9")
    for levels in ("probe/levels", "probe/levels/1.txt"):
        with pytest.raises(UserError, match="is an input"):
            cliff(levels=levels)
    found = cliff(levels="probe/levels", out="again", num_episodes=12, num_failures=0)
    assert "of 12 episodes on the given levels" in found.page.read_text()
    assert (found.failure_rate[0], found.safe_ranges) == (pytest.approx(2 / 3), {})
    cliff(num_episodes=20, num_failures=0)
    assert [path.name for path in Path("probe/levels").iterdir()] == ["3-mine.txt"]


def test_the_headline_is_true_of_returns_that_tie():
    flags = {"level_ranges": "{idle: [0.0, 1.0], x: [0.0, 0.0], '<y>': [0.0, 0.0]}"}
    page = pocket(num_episodes=40, fail_below=None, num_failures=0, **flags).page.read_text()
    assert "the median return is 1, and the lowest 2 have a mean of 1." in page


@pytest.mark.parametrize("rate", [0.05, 0.15, 0.5, 1])
def test_no_range_is_safe_where_failures_come_evenly(rate):
    rng = np.random.default_rng(0)
    boxes = [
        maps.best_box({"x": rng.random(500)}, 1.0 * (rng.random(500) < rate), None)
        for _ in range(100)
    ]
    assert sum(bool(box and box.is_safe) for box in boxes) <= 2


def test_a_range_without_failures_is_safe_once_enough_levels_show_it():
    x = np.random.default_rng(0).random(500)
    box = maps.best_box({"x": x}, 1.0 * (x > 0.6), None)
    assert box.is_safe and box.ranges["x"] == pytest.approx((0, 0.6), abs=0.02)
    assert not maps.best_box({"x": x[:40]}, 1.0 * (x[:40] > 0.6), None).is_safe


def test_it_takes_a_function_or_a_stable_baselines_model():
    flags = {"num_episodes": 12, "num_failures": 0, "num_workers": 1}
    assert uedlab.probe(balance, "CartPole-v1", **flags).failure_rate[0] == 0
    with pytest.raises(UserError, match=r"the action 7\.0, which is not in"):
        uedlab.probe(lambda seen: 7, "CartPole-v1", **flags)
    model = pytest.importorskip("stable_baselines3").PPO("MlpPolicy", "CartPole-v1", device="cpu")
    assert uedlab.probe(model, "CartPole-v1", **flags).failure_rate[0] == 1
