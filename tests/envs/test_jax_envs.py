"""JAX's functions as environments."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support import ROOT, equal_moments
from test_vector_envs import broken, resumes_exactly

import uedlab
from uedlab.util.errors import UserError
from uedlab.util.plugins import load_plugins

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("own_domains")
_numbers = itertools.count()


def homing(**changes):
    def step(key, place, action):
        place += jax.numpy.where(jax.random.bernoulli(key, 0.9), 2 * action - 1, 0)
        return place / 5, place, 1.0 * (place == 0), place == 0, {"is_success": place == 0}

    functions = {
        "generate": lambda key: {"place": jax.random.randint(key, (), 1, 4), "far": True},
        "mutate": lambda key, level: level | {"place": -level["place"]},
        "reset": lambda key, level: (level["place"] / 5, level["place"]),
        "step": step,
    }
    name = f"JaxHoming{next(_numbers)}-v0"
    uedlab.register_jax_env(
        name, action_space=spaces.Discrete(2), max_steps=8, **functions | changes
    )
    return name


def test_jax_functions_keep_the_contract_and_are_learned():
    name = homing()
    assert broken(name) == []
    run = uedlab.train(env_name=name, num_env_steps=20_000, num_threads=1, log_dir="logs")
    Path("far.json").write_text('{"place": 3, "far": false}')
    result = uedlab.evaluate(run.path, levels="far.json")["far"]
    assert result.solved_rate > 0.9 and result.lengths.min() == 3 < result.lengths.max()
    Path("far.json").write_text('{"place": 2.5, "far": false}')
    with pytest.raises(UserError, match="expected a JSON object of far bool"):
        uedlab.evaluate(run.path, levels="far.json")


def test_jax_functions_that_cannot_be_traced_are_named():
    name = homing(reset=lambda key, level: (0.0, 1) if level["far"] else (1.0, 2))
    with pytest.raises(UserError, match="JAX cannot trace `reset`"):
        uedlab.make_domain(name)


@pytest.fixture
def quick_compiler():
    """For large programs that take only a few steps."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def test_the_xland_example_plays_as_xminigrid_does_and_resumes_exactly(quick_compiler):
    pytest.importorskip("xminigrid")

    [example] = load_plugins([str(ROOT / "examples" / "xland_rulesets.py")])
    domain, rng = uedlab.make_domain("XLandRulesets-v0"), np.random.default_rng(0)
    [level], env = domain.generate(1, rng), domain.make_env(8)
    seen = env.reset(np.arange(1), level[None])
    params = example.PARAMS.replace(ruleset=domain.compiled.from_bytes(level))
    now = jax.jit(example.ENV.reset)(params, jax.random.key(level[-4:].view(np.uint32)[0]))
    step = jax.jit(example.ENV.step)
    for action in rng.integers(6, size=20):
        assert np.array_equal(seen["view"][0], now.observation)
        seen, now = env.step(np.full(8, action)).observations, step(params, now, action)
    assert resumes_exactly("XLandRulesets-v0").settings["method"] != "dr"


def observations(name, steps):
    domain = uedlab.make_domain(name)
    env = domain.make_env(1)
    env.reset(np.arange(1), domain.generate(1, np.random.default_rng(0)))
    return [env.step(np.zeros(1, int)).observations for _ in range(steps)]


def falling(key, state, action):
    """Its place becomes a float only at the second step."""
    state = {"place": state["place"] + state["speed"], "speed": state["speed"] + 0.25}
    return state["place"], state, 0, False, None


FALLING = {"reset": lambda key, level: (0, {"place": 0, "speed": 0}), "step": falling}


def test_a_state_that_starts_whole_keeps_its_fractions():
    places = [seen["observation"].item() for seen in observations(homing(**FALLING), 4)]
    assert places == [0, 0.25, 0.75, 1.5]


def chaotic(key, place, action):
    for _ in range(9):
        place = jnp.sin(place * place + jax.random.normal(key)) * 7 + action * place / 3
    return place > 0, place, place, False, {"truncated": place > 8}


CHAOTIC = {"reset": lambda key, level: (True, jax.random.uniform(key)), "step": chaotic}


@pytest.mark.parametrize("changes", [{}, FALLING, CHAOTIC], ids=["luck", "widening", "chaos"])
def test_lanes_play_as_the_plain_functions_do(changes):
    domain = uedlab.make_domain(homing(**changes))
    for seed in range(3):
        assert equal_moments(domain, domain.plain_player(), seed=seed) > 12


def test_no_key_is_used_twice():
    def reset(key, level):
        keys = [key, *jax.random.split(key, 4), *(jax.random.fold_in(key, n) for n in range(4))]
        hidden = jnp.stack([*map(jax.random.uniform, keys)])
        return jnp.append(hidden, 0), hidden

    def step(key, hidden, action):
        return jnp.append(hidden, jax.random.uniform(key)), hidden, 0, False, {}

    rows = [seen["observation"][0] for seen in observations(homing(reset=reset, step=step), 4)]
    draws = {row[-1] for row in rows}
    assert len(draws) == 4 and draws.isdisjoint(rows[0][:-1])


def test_a_part_named_observation_hides_no_other_part():
    seen = {"observation": 1.0, "goal": 2.0}
    name = homing(reset=lambda key, level: (seen, 0), step=lambda *_: (seen, 0, 0, False, {}))
    assert {key: rows.item() for key, rows in observations(name, 1)[0].items()} == seen


def test_a_stored_student_that_saw_one_part_alone_plays_and_trains_on():
    def seen(place):
        return {"observation": place / 5, "goal": jnp.zeros(3)}

    uedlab.register_jax_env(
        "JaxParts-v0",
        generate=lambda key: jax.random.randint(key, (), 1, 4),
        reset=lambda key, level: (seen(level), level),
        step=lambda key, place, action: (seen(place - action), place - action, 1.0, place == 0, {}),
        action_space=spaces.Discrete(2),
        max_steps=8,
    )
    shutil.copytree(ROOT / "tests/fixtures/jax_parts_format_4", "logs/run")
    assert uedlab.evaluate("logs/run", num_episodes=2, num_workers=1).mean_return > 0
    run = uedlab.train(log_dir="logs", xpid="run", checkpoint=True, num_env_steps=128)
    assert run.counters.total_env_steps == 128


@pytest.mark.parametrize(
    ("info", "rate"),
    [({}, None), ({"success": True}, 0), ({"success": 1, "is_success": False}, 1)],
)
def test_only_a_verdict_gives_a_failure_rate(info, rate):
    name = homing(step=lambda key, place, action: (0.0, place, 0.5, True, info))
    found = uedlab.probe(lambda seen: 0, name, num_episodes=10, num_failures=0).failure_rate
    assert (found and found[0]) == rate


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mutate": lambda key, level: level | {"place": level["place"] / 2}}, "place int32"),
        ({"step": lambda key, at, action: (0.0, at, jnp.zeros(2), False, {})}, "Multi-agent"),
        ({"step": lambda key, at, action: (jnp.nan, at, 0, False, {})}, "not finite"),
    ],
)
def test_faults_are_refused_before_training(changes, cause):
    with pytest.raises(UserError, match=cause):
        uedlab.train(env_name=homing(**changes), method="online_accel", dry_run=True)
