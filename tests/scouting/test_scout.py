"""The scout: what its search finds, what it teaches, and what it leaves alone."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from support import assert_same

import uedlab
from uedlab.samplers.episodes import Endings, Episode
from uedlab.samplers.starts import BRIEF
from uedlab.sampling.progress import Window
from uedlab.scouting import paths, search
from uedlab.scouting.guard import Guard
from uedlab.scouting.need import Need
from uedlab.scouting.search import Search
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer
from uedlab.util.errors import SimulatorFailed

pytestmark = pytest.mark.usefixtures("own_domains")
SMALL = {
    "num_envs": 64,
    "num_steps": 16,
    "network_width": 32,
    "recurrent_hidden_size": 16,
    "num_threads": 1,
    "num_workers": 1,
    "test_env_names": "",
    "screenshot_interval": 0,
    "log_interval": 1,
    "log_dir": "logs",
}
# A lock: each cell shows the one right action of four, and any other loses. Random play wins one
# episode in a million. A state is those actions, and then the agent's cell.
CELLS = 10
GAMBLE = 4


def lock_step(state, action, gamble=0.0, cue=False, last=CELLS):
    if action == GAMBLE and gamble:
        won = np.random.random() < gamble
        return 1.0 * won, True, won
    if action != state[state[-1] % CELLS]:
        return 0.0, True, False
    state[-1] += 1
    won = state[-1] == last
    return 1.0 * won, won or state[-1] == CELLS, won


def lock_view(state, cue=False):
    """With `cue`, the third cell's action is shown in the first cell alone."""
    view = np.zeros(9, np.float32)
    cell = min(state[-1], CELLS - 1)
    view[8] = cell
    if not (cue and cell == 2):
        view[state[cell]] = 1
    if cue and cell == 0:
        view[4 + state[2]] = 1
    return view


@pytest.fixture(autouse=True)
def _lock(own_domains):
    uedlab.register_game(
        "Lock-v0",
        generate=lambda rng: np.append(rng.integers(4, size=CELLS), 0),
        reset=lambda level: level.copy(),
        step=lock_step,
        observe=lock_view,
        action_space=spaces.Discrete(5),
        max_steps=20,
    )


class Slope(gymnasium.Env):
    """It has no success test, and pays only at the end of a walk that random play seldom makes."""

    observation_space = spaces.Box(0, 20, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = 0.0, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place = max(self.place + float(action[0]) - 0.3 + 0.01 * self.np_random.random(), 0)
        self.steps += 1
        is_there = self.place > 4
        return np.float32([self.place]), 100.0 * is_there, is_there, self.steps == 16, {}


def trained(steps, **flags):
    return uedlab.train(**SMALL | {"env_name": "Lock-v0", "num_env_steps": steps} | flags)


def solve_rate(run):
    return uedlab.evaluate(run, run.settings["env_name"]).solved_rate


def searched(env_id, count, settings=None, **options):
    domain = uedlab.make_domain(env_id, {"env_name": env_id} | (settings or {}))
    rng = np.random.default_rng(0)
    levels = domain.generate(count, rng)
    with closing(domain.make_env(64)) as env:
        return domain, levels, Search(domain, env, rng).run(levels, 50_000, **options)


def test_the_search_finds_the_one_way_through_a_lock():
    domain, levels, findings = searched("Lock-v0", 4)
    for level, finding in zip(domain.unpacked(levels)[0], findings, strict=True):
        assert finding.actions.tolist() == level[:CELLS].tolist()


def test_it_soon_gives_up_on_a_level_that_cannot_be_won():
    _, _, [finding] = searched("Lock-v0", 1, {"env_kwargs": "{last: 99}"})
    assert not len(finding.actions)
    assert finding.steps < 2000


def test_its_paths_win_within_the_step_limit_and_only_where_a_solver_agrees():
    domain, levels, findings = searched("KeyMaze-13-v0", 16)
    are_found = np.array([len(finding.actions) > 0 for finding in findings])
    assert are_found.tolist() == domain.solvable(levels).tolist()
    for level, finding in zip(levels, findings, strict=True):
        env = domain.make_env(1)
        env.reset(np.arange(1), level[None])
        steps = [env.step(action[None]) for action in finding.actions]
        assert not steps or (steps[-1].terminated[0] and steps[-1].rewards[0] > 0)


def test_a_too_hard_game_is_learned_with_the_scout_alone():
    with_scout, without = trained(60_000), trained(60_000, scout=False)
    assert solve_rate(with_scout) > 0.9
    assert solve_rate(without) < 0.1
    assert with_scout.history[-1]["scout_steps"] > 0
    assert with_scout.history[-1]["steps"] == without.history[-1]["steps"]


@pytest.mark.parametrize("count", [1, 3])
def test_on_a_task_with_few_levels_it_steps_back_and_resumes_exactly(count):
    levels = np.random.default_rng(0).integers(4, size=(count, CELLS))
    uedlab.register_game(
        "Few-v0",
        generate=lambda rng: np.append(rng.choice(levels), 0),
        reset=lambda level: level.copy(),
        step=lock_step,
        observe=lock_view,
        action_space=spaces.Discrete(5),
        max_steps=20,
    )
    train = partial(trained, env_name="Few-v0", lr_decay_fraction=0)
    whole = train(1024 * 80, xpid="whole")
    assert whole.history[-1]["train_solved_rate"] > 0.9
    assert whole.history[-1]["scout:need"] < 0.1
    train(1024 * 20, xpid="parts")
    assert_same(whole, train(1024 * 80, xpid="parts", checkpoint=True))


def test_a_lucky_short_cut_does_no_harm():
    assert solve_rate(trained(80_000, env_kwargs={"gamble": 0.1})) > 0.9


def test_a_cue_that_restored_episodes_lack_is_still_learned():
    assert (
        solve_rate(trained(150_000, env_kwargs={"cue": True}, recurrent_hidden_size=32, lr=0.01))
        > 0.9
    )


def test_a_gymnasium_env_with_continuous_actions_and_no_success_test_is_learned():
    uedlab.register_env("Slope-v0", Slope)
    run = trained(30_000, env_name="Slope-v0", num_envs=16)
    assert run.settings["method"] == "auto"
    assert uedlab.evaluate(run, "Slope-v0", num_workers=1).mean_return > 90


def test_logged_returns_are_of_true_starts():
    """An untrained student wins from a path's last states, but never from a true start."""
    rows = trained(10_000, lr=1e-9).history
    assert all(row["started:scouted"] > 0.6 for row in rows)
    assert {row["train_return"] for row in rows} == {row["return_mean_100"] for row in rows} == {0}
    assert {row["train_solved_rate"] for row in rows} == {0}


def test_a_student_that_needs_no_scout_is_left_alone():
    rows = trained(80_000, env_kwargs={"last": 1}).history
    assert rows[-1]["started:scouted"] == 0
    assert rows[-1]["scout_steps"] - rows[-20]["scout_steps"] < 0.05 * 20 * 64 * 16 / 0.1


@pytest.mark.parametrize("env_name", ["Lock-v0", "Slope-v0"])
def test_a_run_resumes_exactly_while_episodes_start_from_paths(env_name):
    uedlab.register_env("Slope-v0", Slope)
    train = partial(trained, env_name=env_name, num_envs=16, lr=1e-5, lr_decay_fraction=0)
    whole = train(256 * 24, xpid="whole")
    assert train(256 * 16, xpid="parts").history[-1]["started:scouted"] > 0.5
    assert_same(whole, train(256 * 24, xpid="parts", checkpoint=True))


def test_the_user_hears_once_that_nothing_was_found(capsys):
    trained(20_000, env_kwargs={"last": 99})
    assert capsys.readouterr().err.count("the scout has found no way to win") == 1


def test_the_user_hears_once_why_the_scout_is_off(capsys):
    uedlab.register_vector_env("Slopes-v0", lambda count: SyncVectorEnv([Slope] * count))
    trained(512, env_name="Slopes-v0", method="auto", num_envs=16)
    notices = capsys.readouterr().err
    assert notices.count("The scout is off") == 1
    assert "vector env" in notices


def test_a_path_that_loses_from_its_start_is_never_used():
    domain, levels, findings = searched("Lock-v0", 2)
    findings[1].actions[-1] = GAMBLE
    with closing(domain.make_env(2)) as env:
        kept = paths.Paths(Search(domain, env, np.random.default_rng(0)))
        with pytest.raises(SimulatorFailed, match="loses from its level's start"):
            kept.add(levels, findings, np.inf)
    assert not kept


def test_its_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(paths, "_MOST_BYTES", 5000)
    monkeypatch.setattr(search, "MOST_BYTES", 50_000)
    made = []
    empty = np.empty
    monkeypatch.setattr(np, "empty", lambda *given: made.append(empty(*given)) or made[-1])
    domain, levels, findings = searched("Lock-v0", 16)
    assert max(array.nbytes for array in made if array.dtype == np.uint8) <= 50_000

    with closing(domain.make_env(16)) as env:
        kept = paths.Paths(Search(domain, env, np.random.default_rng(0)))
        kept.add(levels, findings, np.inf)
    assert 0 < sum(path.states.nbytes for path in kept.paths) <= 5000


def endings(returns):
    return Endings.of([Episode(np.zeros(1), total, 1, total > 0) for total in returns])


def test_the_need_is_the_lost_share_of_the_levels_that_can_be_won():
    need = Need(has_success_test=True, is_dense=False)
    assert need.value == 1
    need.note_episodes(endings([1.0] * 40 + [0.0] * 60))  # half of the way from 0 to 0.4
    need.note_searches(count=7, found=1)  # with the imagined win, that is two in eight
    assert need.value == pytest.approx(0.8 * 0.25 / (0.8 * 0.25 + 0.2))


def test_one_failed_search_and_one_lucky_win_do_not_end_the_need():
    need = Need(has_success_test=True, is_dense=False)
    need.note_searches(count=1, found=0)
    need.note_episodes(endings([1.0] + [0.0] * 9))
    assert need.value > 0.9
    assert not need.may_learn_alone


@pytest.mark.parametrize(
    ("env_name", "flags", "starts_at_once"),
    [
        ("MountainCarContinuous-v0", {}, True),  # its threshold lies above all its costs
        ("MountainCarContinuous-v0", {"solved_return": 50}, True),
        ("Pendulum-v1", {"solved_return": -200}, False),  # low costs are the win
        ("Pendulum-v1", {}, False),
        ("CartPole-v1", {}, False),
    ],
)
def test_it_does_not_wait_while_the_student_learns_only_to_avoid_costs(
    env_name, flags, starts_at_once
):
    need = Need.of(uedlab.make_domain(env_name, flags))
    need.note_window(Window(-1.0, 0.1, has_risen=True, has_fallen=False, has_stopped=False))
    assert need.value == starts_at_once
    assert need.has_signal != starts_at_once


def test_a_prize_that_nobody_reaches_gives_way_to_the_usual_bar():
    need = Need(has_success_test=False, is_dense=True, has_prize=True)
    assert need.bar == 0
    need.note_searches(count=2, found=0)
    need.note_window(Window(-200.0, 5.0, has_risen=False, has_fallen=False, has_stopped=True))
    assert need.bar == pytest.approx(-190, rel=1e-5)


def test_a_task_with_a_cost_for_trying_is_learned():
    flags = {"num_env_steps": 120_000, "num_threads": 1, "num_workers": 1, "test_env_names": ""}
    run = uedlab.train(env_name="MountainCarContinuous-v0", log_dir="logs", **flags)
    assert run.history[-1]["return_mean_100"] > 80


def resting_cycles(solve_rates):
    guard = Guard()
    return [
        cycle for cycle, rate in enumerate(solve_rates, 1) if guard.note(rate) or guard.is_resting
    ]


def test_with_no_progress_the_scout_rests_for_every_other_doubling():
    assert resting_cycles([0.5] * 300) == [*range(32, 64), *range(128, 256)]


def test_it_never_rests_while_the_student_improves_or_seldom_wins():
    assert resting_cycles(np.linspace(0.3, 0.9, 300)) == []
    assert resting_cycles([0.2] * 300) == []


def test_it_rests_on_while_the_student_improves_without_it():
    rates = [0.5] * 32 + [*np.linspace(0.5, 0.9, 96)]
    assert resting_cycles(rates) == [*range(32, 129)]


def test_a_resting_scout_starts_no_episodes():
    """Half of the levels are won by a guess at a cue that is never shown."""
    uedlab.register_game(
        "Guess-v0",
        generate=lambda rng: rng.integers(2, size=1),
        reset=lambda level: level.copy(),
        step=lambda state, action: (1.0 * (action == state[0]), True, action == state[0]),
        observe=lambda state: np.zeros(1, np.float32),
        action_space=spaces.Discrete(2),
        max_steps=1,
    )
    rows = trained(40 * 64 * 16, env_name="Guess-v0").history
    assert rows[30]["started:scouted"] > 0.1
    assert (rows[-1]["started:scouted"], rows[-1]["scout:need"]) == (0, 0)


def test_with_dense_rewards_there_is_no_need_until_returns_stop_rising():
    need = Need(has_success_test=False, is_dense=True)
    need.note_window(Window(5.0, 2.0, has_risen=True, has_fallen=False, has_stopped=False))
    assert need.value == 0
    need.note_window(Window(6.0, 2.0, has_risen=False, has_fallen=False, has_stopped=True))
    assert (need.value, need.bar) == pytest.approx((1, 10), rel=1e-5)
    assert need.note_episodes(endings([9.0, 11.0])).tolist() == [True, False]


def stuck_step(state, action):
    """A wrong action ends nothing, but jams the lock until the step limit."""
    if state[-1] < 0 or action != state[state[-1]]:
        state[-1] = -1
        return 0.0, False, False
    state[-1] += 1
    return 1.0 * (state[-1] == CELLS), state[-1] == CELLS, state[-1] == CELLS


def test_under_a_long_limit_most_episodes_are_brief_and_none_of_those_is_logged():
    uedlab.register_game(
        "Jam-v0",
        generate=lambda rng: np.append(rng.integers(4, size=CELLS), 0),
        reset=lambda level: level.copy(),
        step=stuck_step,
        observe=lambda state: state[-1:].astype(np.float32),
        action_space=spaces.Discrete(4),
        max_steps=200,
    )
    # The student cannot see the actions, so its need stays. Its patience is 4 x 10 steps.
    flags = SMALL | {"env_name": "Jam-v0", "gamma": 0.9, "lr_decay_fraction": 0}
    trainer = Trainer(resolve(flags).settings)
    scout, collector = trainer.method.scout, trainer.arena.collector
    lengths, longest_brief = [], 0
    for _ in range(30):
        lengths += trainer.cycle().rollout.endings.lengths.tolist()
        brief_lengths = collector._monitor.lengths[collector.level_ids == BRIEF]
        longest_brief = max(longest_brief, brief_lengths.max(initial=0))
    assert (scout.num_lanes, scout.num_brief_lanes) == (44, 16)
    assert np.count_nonzero(collector.level_ids == BRIEF) == 16
    assert 40 <= longest_brief < 40 + 16
    assert set(lengths) == {200}

    resumed = Trainer(resolve(flags).settings)
    resumed.load_state_dict(trainer.state_dict())
    for _ in range(4):
        assert np.array_equal(resumed.cycle().rollout.values, trainer.cycle().rollout.values)
