"""`register_game`, and Sokoban, which is written with it."""

import collections
import itertools
import os
import random
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numba
import numpy as np
import pytest
from gymnasium import spaces
from support import REFERENCE, assert_same, equal_moments

import uedlab
from uedlab.envs.adapters.games.compiling import Copies
from uedlab.envs.checker import check_domain
from uedlab.envs.domains.sokoban import rules
from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.plugins import load_plugins

pytestmark = pytest.mark.usefixtures("own_domains")
_numbers = itertools.count()
MOVES = [-1, 1]
SMALL = {"num_envs": 8, "num_steps": 16, "num_threads": 1, "test_env_names": "", "log_dir": "logs"}


def generate(rng, farthest=5):
    return np.array([rng.integers(1, farthest + 1) * rng.choice([-1, 1])], np.int8)


def moved(place, action):
    return place + MOVES[action]


def step(state, action):
    state[0] = moved(state[0], action)
    return 1.0 * (state[0] == 0), state[0] == 0, state[0] == 0


def slippery_step(state, action):
    return step(state, action if np.random.random() < 0.7 else 1 - action)


HOMING = {
    "generate": generate,
    "mutate": lambda level, rng: -level,
    "reset": lambda level: level,
    "step": step,
    "observe": lambda state: state * 1000.0,
    "action_space": spaces.Discrete(2),
    "max_steps": 6,
}


def game(**changes):
    uedlab.register_game(name := f"Homing{next(_numbers)}-v0", **HOMING | changes)
    return name


def broken(name):
    return [one for one in check_domain(uedlab.make_domain(name)) if one.outcome == "FAILED"]


def test_the_lanes_follow_the_functions():
    env = uedlab.make_domain(game(max_steps=2)).make_env(3)
    first = env.reset(np.array([2, 0]), np.array([[1], [3]], np.int8))
    assert first["observation"].tolist() == [[1000], [3000]]
    one, two = env.step(np.zeros(3, int)), env.step(np.zeros(3, int))
    assert (one.rewards.tolist(), one.terminated.tolist()) == ([0, 0, 1], [False, False, True])
    assert (two.rewards.tolist(), two.truncated.tolist()) == ([0, 0, 0], [True, False, False])
    assert np.array_equal(env.reported_successes(), [0, np.nan, 1], equal_nan=True)


@pytest.mark.parametrize("changes", [{}, {"step": slippery_step}], ids=["plain", "lucky"])
def test_a_game_keeps_the_contract_and_resumes_exactly(changes):
    flags = SMALL | {"env_name": game(**changes), "lr_decay_fraction": 0, "log_interval": 1}
    assert broken(flags["env_name"]) == []
    whole = uedlab.train(**flags, num_env_steps=1024, xpid="whole")
    uedlab.train(**flags, num_env_steps=512, xpid="parts")
    assert_same(whole, uedlab.train(**flags, num_env_steps=1024, xpid="parts", checkpoint=True))


def test_a_game_is_learned_under_the_defaults():
    run = uedlab.train(env_name=game(), num_env_steps=30_000, num_threads=1, log_dir="logs")
    [result] = uedlab.evaluate(run.path).values()
    assert result.solved_rate > 0.95
    assert np.mean(result.lengths == abs(result.levels[:, 0])) > 0.8


def test_a_replayed_level_gets_new_luck():
    domain, rng = uedlab.make_domain(game(step=slippery_step)), np.random.default_rng(0)
    level = domain.generate(1, rng)
    again = domain.reload(level, rng)
    assert domain.key(again[0]) == domain.key(level[0]) and not np.array_equal(again, level)


def test_keywords_reach_the_functions():
    name = game()
    domain = uedlab.make_domain(name, {"env_kwargs": "{farthest: 1, max_steps: 3}"})
    assert (abs(domain.generate(9, np.random.default_rng(0))).max(), domain.max_steps) == (1, 3)
    with pytest.raises(UserError, match="Did you mean 'farthest'"):
        uedlab.make_domain(name, {"env_kwargs": "{fartest: 1}"})


def test_nested_actions_arrive_as_records_inside_their_bounds():
    def push(state, action):
        state[0] += action["size"][0] * action["sign"]
        return 0.0, False, None

    space = spaces.Dict(sign=spaces.Discrete(3, start=-1), size=spaces.Box(0, 2, (1,)))
    domain = uedlab.make_domain(game(step=push, reset=lambda x: x * 1.0, action_space=space))
    env = domain.make_env(1)
    env.reset(np.arange(1), np.array([[5]], np.int8))
    assert env.step(np.array([[1.0, 0, 0, 9]])).observations["observation"] == 3000
    assert not domain.has("solved")


def uses_a_set(state, action):
    state[0] += len(sorted({"a": object()}))  # here
    return 0.0, False, False


def looks_up(table, index):
    return table[index]  # here


def leaves_the_array(state, action):
    state[0] += 1
    return 1.0 * looks_up(np.zeros(9), state[0]), False, False


def calls_itself(state, action):  # here
    return calls_itself(state, action)


def gives_two(state, action):  # here
    return 0.0, False


def divides(state, action):
    return 1 // (action - 1), False, False  # here


@pytest.mark.parametrize(
    ("function", "place", "cause"),
    [
        (uses_a_set, uses_a_set, "cannot compile `step`"),
        (leaves_the_array, looks_up, "IndexError"),
        (calls_itself, calls_itself, "calls itself"),
        (gives_two, gives_two, "reward, ended, won"),
        (divides, divides, "divide by zero"),
    ],
)
def test_a_fault_names_the_users_line_before_training(function, place, cause):
    lines, first = Path(__file__).read_text().splitlines(), place.__code__.co_firstlineno
    line = next(n for n in itertools.count(first) if lines[n - 1].endswith("# here"))
    with pytest.raises(UserError, match=f"test_games.py, line {line}: .*{cause}"):
        uedlab.train(env_name=game(step=function), **SMALL)
    assert not Path("logs").exists()


def test_a_late_index_out_of_bounds_names_its_line_too():
    env = uedlab.make_domain(game(step=leaves_the_array)).make_env(2)
    env.reset(np.arange(2), np.array([[1], [100]], np.int8))
    with pytest.raises(SimulatorFailed, match=r"line \d+: `step` raised IndexError: index 101"):
        env.step(np.zeros(2, int))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"generate": lambda rng: np.ones(rng.integers(1, 9), np.int8)}, "shape .* every time"),
        ({"generate": lambda rng: np.random.randint(1, 99, 1)}, "equal generators"),
        ({"mutate": lambda level, rng: np.random.randint(1, 99, 1)}, "`mutate` .* equal gen"),
        ({"generate": lambda rng: [1]}, "numeric array"),
        ({"mutate": lambda level, rng: None}, "`mutate` must give a numeric array"),
        ({"mutate": lambda level, rng: level / 7}, "fit int8"),
        ({"observe": lambda state: np.zeros(abs(state[0]) + 1)}, "`observe` must give the shape"),
        ({"max_steps": 0}, "max_steps"),
        ({"step": lambda state: 0}, r"must take \(state, action\)"),
    ],
)
def test_bad_functions_are_refused(changes, cause):
    with pytest.raises(UserError, match=cause):
        uedlab.train(env_name=game(**changes), method="online_accel", **SMALL)


def gusty_step(state, action):
    state[0] += (np.random.randint(3) - 1) * (random.random() < 0.5) + MOVES[action]
    return np.random.normal(), state[0] == 0, None


def chaotic_step(state, action):
    state[0] = (3.98 + 0.01 * action) * state[0] * (1 - state[0])
    return 1.0 * (state[0] > 0.5), False, None


CHAOS = {
    "generate": lambda rng: rng.random(1, np.float32),
    "step": chaotic_step,
    "observe": lambda state: state > 0.7,
    "max_steps": 200,
}


@pytest.mark.parametrize(
    "changes", [{}, {"step": gusty_step}, CHAOS], ids=["plain", "luck", "chaos"]
)
def test_compiled_lanes_play_as_the_plain_functions_do(changes):
    domain = uedlab.make_domain(game(**changes))
    for seed in range(3):
        assert equal_moments(domain, domain.plain_player(), seed=seed) > 12


def test_luck_that_numba_draws_in_its_own_way_is_no_difference():
    domain = uedlab.make_domain(game(step=lambda state, action: (random.gauss(0, 1), True, None)))
    assert equal_moments(domain, domain.plain_player()) > 0


def test_a_game_that_compiled_code_would_play_otherwise_is_refused():
    prizes = np.zeros(1)

    def generate_prize(rng):
        prizes[0] = 5
        return generate(rng)

    name = game(generate=generate_prize, step=lambda state, action: (prizes[0], True, None))
    domain = uedlab.make_domain(name)
    with pytest.raises(UserError, match=r"the reward is 0.0, .* gives 5.0. .* global values"):
        domain.try_out()


def first_step(name, level=3):
    env = uedlab.make_domain(name).make_env(1)
    env.reset(np.arange(1), np.array([[level]], np.int8))
    return env.step(np.zeros(1, int))


def whole_at_first(state):
    extra = 0
    if state[0] > 50:
        extra = 0.5
    return np.array([state[0] + extra])


def test_an_observation_that_is_whole_at_first_keeps_its_fractions():
    assert first_step(game(observe=whole_at_first), 61).observations["observation"] == 60.5
    declared = game(observe=whole_at_first, observation_space=spaces.Box(-99, 99, (1,), np.int64))
    with pytest.raises(SimulatorFailed, match="`observe` must give values that fit int64"):
        first_step(declared, 61)


def test_a_large_observation_keeps_its_precision():
    observations = first_step(game(observe=lambda state: 1e9 + state)).observations
    assert observations["observation"].item() == 1e9 + 2


def test_flags_are_numbers_as_in_plain_python():
    def count(state, action):
        flag = state[0] == 3
        signs = float(flag) + int(flag) + float(np.where(flag, 100.0, 0.0))
        return signs + 1000 * (any(state > 0) and not all((flag, False))), True, flag

    assert first_step(game(step=count)).rewards == 1102


def test_only_the_games_own_verdict_counts():
    def pays_and_is_rarely_won(state, action):
        return 1.0, True, True if state[0] == 99 else None

    domain = uedlab.make_domain(game(step=pays_and_is_rarely_won))
    assert domain.has("solved")
    assert domain.judge_episodes(np.ones(2), np.array([np.nan, 1])).tolist() == [0, 1]


def test_a_level_file_is_never_reflowed_or_rounded():
    domain = uedlab.make_domain(game(generate=lambda rng: np.ones((3, 2), np.int8)))
    assert domain.from_text("[1, 2, 3, 4, 5, 6]").tolist() == [[1, 2], [3, 4], [5, 6]]
    for text, cause in [
        ("[[1, 2, 3], [4, 5, 6]]", r"it has the shape \(2, 3\)"),
        ("[1, 2, 3, 4, 5, 6.5]", "int8 cannot hold 6.5"),
        ("[1, 2, 3, 4, 5, 300]", "int8 cannot hold 300"),
        ('[1, 2, 3, 4, 5, "6"]', "other than numbers"),
    ]:
        with pytest.raises(UserError, match=cause):
            domain.from_text(text)


def test_a_game_that_could_not_fit_in_memory_is_refused(monkeypatch):
    for keywords in ("{view: 3000}", "{side: 3000}"):
        with pytest.raises(UserError, match=r"must be .* 512"):
            uedlab.make_domain("Sokoban-9-v0", {"env_kwargs": keywords})
    monkeypatch.setattr("uedlab.util.memory.physical_memory", lambda: 1e9)
    with pytest.raises(UserError, match=r"each observation of .* has 1,000,000 numbers"):
        uedlab.make_domain(game(observe=lambda state: np.zeros(10**6)))


def reading(value):
    copies = Copies()
    return copies, copies.of(lambda: value, {})


def test_the_fingerprint_covers_what_the_rules_read():
    tables = [np.zeros(2000), np.zeros(2000)]
    tables[1][1000] = 1
    pairs = [collections.namedtuple("Pair", fields) for fields in ("x y", "y x")]
    for values in (tables, pairs, [pair(1, 2) for pair in pairs]):
        first, second = (reading(value)[0] for value in values)
        assert first.is_known and first.fingerprint != second.fingerprint
    assert reading((np.sin, np.zeros, np.where, np.random.rand, np.int8, numba.int8))[0].is_known
    assert not reading(numba.vectorize(lambda x: x))[0].is_known


def test_compiled_rules_have_the_values_that_their_fingerprint_has():
    prizes = np.array([2.5])
    domain = uedlab.make_domain(game(step=lambda state, action: (prizes[0], True, None)))
    prizes[0] = 99
    env = domain.make_env(1)
    env.reset(np.arange(1), np.ones((1, 1), np.int8))
    assert env.step(np.zeros(1, int)).rewards == 2.5


SCRIPT = """
    import os, numpy as np, uedlab
    from gymnasium import spaces
    PAY = np.array([float(os.environ["PAY"])])
    uedlab.register_game("Pay-v0", generate=lambda rng: np.zeros(1), reset=lambda level: level,
        step=lambda state, action: (PAY[0], True, True), observe=lambda state: state,
        action_space=spaces.Discrete(2), max_steps=1)
    domain = uedlab.make_domain("Pay-v0")
    env = domain.make_env(1)
    env.reset(np.arange(1), np.zeros((1, 1)))
    reward = env.step(np.zeros(1, int)).rewards[0]
    print(reward, sum(len(loop.stats.cache_misses) for loop in domain.rules.loops()))
"""


def test_a_second_start_compiles_nothing_unless_a_value_has_changed():
    def start(pay):
        line = [sys.executable, "-c", textwrap.dedent(SCRIPT)]
        env = os.environ | {"PAY": pay, "NUMBA_CACHE_DIR": str(Path("cache").absolute())}
        return subprocess.run(line, env=env, text=True, capture_output=True, check=True).stdout

    assert [start(pay).split() for pay in "112"] == [["1.0", "3"], ["1.0", "0"], ["2.0", "3"]]


def test_a_helper_in_another_module_is_compiled_too():
    Path("homing_helpers.py").write_text("def twice(x):\n    return 2 * x\n")
    [helpers] = load_plugins(["homing_helpers.py"])
    env = uedlab.make_domain(game(observe=lambda state: helpers.twice(state))).make_env(1)
    assert env.reset(np.arange(1), np.array([[3]], np.int8))["observation"] == 6


SOKOBAN = uedlab.make_domain("Sokoban-9-v0")
L, R, F, N, X = range(5)


def play(text, *actions):
    env = SOKOBAN.make_env(1)
    env.reset(np.arange(1), SOKOBAN.from_text(text.replace("/", "\n"))[None])
    steps = [env.step(np.array([action])) for action in actions]
    return env.states[0], steps


@pytest.mark.parametrize(
    ("text", "actions", "boxes", "agent"),
    [
        (">$--./-----", [F, F], [3], 2),
        (">$#-./-----", [F], [1], 0),
        (">$$../-----", [F], [1, 2], 0),
        (".-->$/-----", [F], [4], 3),
        (">$--./-----", [F, F, R, X, N], [1], 0),
        (">.$--/-----", [F, L, F], [2], 1),
    ],
)
def test_sokobans_pushes(text, actions, boxes, agent):
    state, _ = play(text, *actions)
    assert np.flatnonzero(state[rules.NOW] & rules.BOX).tolist() == boxes
    assert (state[rules.ROW], state[rules.COLUMN]) == (0, agent)


def test_sokobans_rewards_and_ends():
    last = play(">$-./----", N, X, F, F)[1][-1]
    assert (last.rewards[0], last.terminated[0]) == (pytest.approx(1 - 0.9 * 4 / 250), True)
    assert play(">*/--", L)[1][0].terminated[0]
    steps = play(">-/--", *[N] * 250)[1]
    assert [one.terminated[0] for one in steps] == [False] * 249 + [True]
    assert not any(one.rewards[0] or one.truncated[0] for one in steps)


def test_sokobans_view_faces_up():
    seen = play("e$-/#--", N)[1][0].observations["observation"][0]
    walls, boxes, targets = seen[:75].reshape(3, 5, 5)
    assert (np.argwhere(boxes).tolist(), np.argwhere(targets).tolist()) == ([[2, 3]], [[2, 4]])
    assert np.argwhere(walls == 0).tolist() == [[2, 2], [2, 3], [2, 4], [3, 2], [3, 3]]
    assert seen[75:].tolist() == [1, 0, 0, 0]


def test_sokobans_levels_and_edits():
    rng = np.random.default_rng(0)
    levels = SOKOBAN.generate(600, rng)
    assert set(SOKOBAN.metrics(levels)["level_boxes"]) == set(range(1, 11))
    assert 0.78 < np.mean([*map(rules.has_stuck_box, levels)]) < 0.88
    children = SOKOBAN.mutate(levels, 5, rng)
    for level, child in zip(levels, children, strict=True):
        assert np.array_equal(SOKOBAN.from_text(SOKOBAN.to_text(child)), child)
        assert np.array_equal(level // rules.AGENT, child // rules.AGENT)
        assert not (child[child & rules.WALL > 0] > rules.WALL).any()
    assert broken("Sokoban-9-v0") == []


def test_a_file_of_many_levels_has_each_played_equally_often():
    Path("two.txt").write_text("; 0\n#####\n#@$.#\n\n; 1\n@*\n##\n\n")
    Path("bad.txt").write_text("; 0\n#@$?\n")
    run = uedlab.train(env_name="Sokoban-9-v0", num_env_steps=128, **SMALL)
    result = uedlab.evaluate(run.path, levels="two.txt", num_episodes=3)["two"]
    assert result.levels.shape == (4, 2, 5) and result.solved[1::2].all()
    with pytest.raises(UserError, match=re.escape("line 2 has '?'")):
        uedlab.evaluate(run.path, levels="bad.txt")


COLLECTION = """\
:: A collection ::
Title: Rooms
Comment:
####
#@ #
Comment-End:
###########
# By A. B #
###########

*** Level 1 ***
#####
#@$.# ; the easy one
#####
Author: A. B. <a@b.example>
Solution
R

----------

#2
5#|#.bp#|5#
see
"""


def test_a_collection_is_read_without_its_titles_and_notes():
    levels = SOKOBAN.levels_in(COLLECTION)
    assert [*map(SOKOBAN.to_text, levels)] == ["#####\n#@$.#\n#####\n", "#####\n#.$@#\n#####\n"]


@pytest.mark.parametrize("row", ["#xx #", "#\t#", "x#..#"])
def test_a_mistyped_row_does_not_pass_for_a_title(row):
    with pytest.raises(UserError, match="line 3 has"):
        SOKOBAN.levels_in(f"#####\n#@$.#\n{row}\n#####\n")


def test_boxobans_file_is_read_whole():
    if not (path := REFERENCE / "boxoban" / "unfiltered-test.txt").exists():
        pytest.skip("the reference data is not here")
    levels = SOKOBAN.levels_in(path.read_text())
    assert levels.shape == (1000, 10, 10) and (SOKOBAN.metrics(levels)["level_boxes"] == 4).all()
    assert levels[0, 8, 5] == rules.AGENT + rules.HEADING * rules.NORTH
