"""`uedlab check`: a domain against its contract. Each check's docstring is the rule it tests."""

import copy
import inspect
import traceback
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from uedlab.envs.domain import OPTIONAL_PARTS, Domain
from uedlab.envs.findings import sharing
from uedlab.envs.random_play import Player
from uedlab.envs.registry import make_domain, make_network, manifest_for
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.sections import Settings, flag

_LANES = 4
_ALL = np.arange(_LANES)
_MAX_EPISODE_STEPS = 25_000
_FURTHER_STEPS = 50


class _Broken(Exception):
    pass


class _Play(NamedTuple):
    """Copies of what an env gave."""

    start: Observations
    steps: list[Step]


def _expect(condition: object, problem: str) -> None:
    if not condition:
        raise _Broken(problem)


def _rng(seed: int = 0) -> np.random.Generator:
    return np.random.default_rng(seed)


def _levels(domain: Domain) -> Levels:
    return domain.generate(_LANES, _rng())


def _actions(env: VectorEnv, seed: int = 0) -> np.ndarray:
    return Player(env, _rng(seed)).choose()


def _expect_in_space(observations: Observations, space: spaces.Dict, count: int) -> None:
    _expect(isinstance(observations, dict), "observations must be a dict of arrays")
    _expect(set(observations) == set(space), f"got keys {list(observations)}, not {list(space)}")
    for name, rows in observations.items():
        _expect(isinstance(rows, np.ndarray), f"{name!r} is not a NumPy array")
        _expect(len(rows) == count, f"{name!r} has {len(rows)} rows for {count} lanes")
        for row in rows:
            shown = f"{np.shape(row)} {rows.dtype} value"
            _expect(space[name].contains(row), f"{name!r} has a {shown} outside {space[name]}")


def _play_out(env: VectorEnv, levels: Levels, lanes: np.ndarray = _ALL) -> _Play:
    """Play until every lane has ended. A level gets the same actions in whichever lane it is."""
    player = Player(env, _rng())
    play = _Play(copy.deepcopy(player.reset(lanes, levels)), [])
    for _ in range(_MAX_EPISODE_STEPS):
        actions = player.choose()
        actions[lanes] = actions.copy()
        play.steps.append(copy.deepcopy(player.step(actions)))
        if not player.running.any():
            return play
    raise _Broken(f"an episode outlasted {_MAX_EPISODE_STEPS} random steps; wrap it in TimeLimit")


def _arrays(step: Step) -> list[np.ndarray]:
    return [*step.observations.values(), *step[1:]]


def _episode(steps: list[Step], lane: int) -> list[bytes]:
    record = []
    for step in steps:
        record.append(b"".join(part[lane].tobytes() for part in _arrays(step)))
        if step.done[lane]:
            break
    return record


def generator(domain: Domain, env: VectorEnv) -> None:
    """`generate(count, rng)` gives one numeric array of `count` levels, from `rng` alone."""
    levels = _levels(domain)
    one = domain.generate(1, _rng(1))
    _expect(isinstance(levels, np.ndarray), f"it gave a {type(levels).__name__}")
    _expect(levels.dtype.kind in "biuf", f"its dtype is {levels.dtype}")
    _expect(len(levels) == _LANES, f"it gave {len(levels)} levels for a count of {_LANES}")
    _expect(one.shape[1:] == levels.shape[1:], "the levels' shape changes between calls")
    _expect(np.array_equal(levels, _levels(domain)), "equal generators gave different levels")


def resets(domain: Domain, env: VectorEnv) -> None:
    """`reset(lanes, levels)` returns those lanes' observations, inside a `spaces.Dict`."""
    _expect(isinstance(env.observation_space, spaces.Dict), "`observation_space` is not a Dict")
    _expect_in_space(env.reset(_ALL, _levels(domain)), env.observation_space, _LANES)
    _expect_in_space(env.reset(_ALL[[3, 1]], _levels(domain)[:2]), env.observation_space, 2)


def steps(domain: Domain, env: VectorEnv) -> None:
    """`step` gives a `Step` with a finite reward and two exclusive boolean flags per lane."""
    env.reset(_ALL, _levels(domain))
    first = env.step(_actions(env))
    _expect(isinstance(first, Step), f"it gave a {type(first).__name__}")
    for name, column in zip(Step._fields[1:], first[1:], strict=True):
        _expect(getattr(column, "shape", None) == (_LANES,), f"`{name}` is not one value per lane")
    _expect(first.terminated.dtype == first.truncated.dtype == bool, "the flags are not boolean")
    for step in _play_out(env, _levels(domain)).steps:
        _expect_in_space(step.observations, env.observation_space, _LANES)
        _expect(np.isfinite(step.rewards).all(), "a reward is not finite")
        _expect(not (step.terminated & step.truncated).any(), "a lane has both flags set")


def idle_lanes(domain: Domain, env: VectorEnv) -> None:
    """Before its first reset and after its episode, a lane gives reward 0 and sets no flag."""
    step = env.step(_actions(env))
    _expect(not (step.rewards.any() or step.done.any()), "a lane ran before it was reset")
    _play_out(env, _levels(domain))
    for seed in range(_FURTHER_STEPS):
        step = env.step(_actions(env, seed))
        _expect(not (step.rewards.any() or step.done.any()), "a lane ran on after its episode")


def repeatable(domain: Domain, env: VectorEnv) -> None:
    """The same actions on the same level give the same episode, in any lane and at any time."""
    levels = _levels(domain)
    start, first = _play_out(env, levels)
    _expect(np.array_equal(levels, _levels(domain)), "playing changed the level array")
    restart, second = _play_out(env, levels, _ALL[::-1].copy())
    starts_alike = all(np.array_equal(start[name], restart[name]) for name in start)
    for lane in range(_LANES):
        same = _episode(first, lane) == _episode(second, _LANES - 1 - lane)
        advice = "put any random seed into the level, and reset all state"
        _expect(same and starts_alike, f"two plays differ; {advice}")


def reported_successes(domain: Domain, env: VectorEnv) -> None:
    """`reported_successes` gives None, or 1, 0 or NaN for each lane once its episode has ended."""
    _play_out(env, _levels(domain))
    verdicts = env.reported_successes()
    if verdicts is not None:
        _expect(np.shape(verdicts) == (_LANES,), "it is not one value per lane")
        _expect((np.isin(verdicts, (0, 1)) | np.isnan(verdicts)).all(), f"it gave {verdicts}")


def owned_arrays(domain: Domain, env: VectorEnv) -> None:
    """Returned arrays belong to the caller: the env keeps no reference to them."""
    actions = _actions(env)
    first = env.reset(_ALL, _levels(domain))
    step = env.step(actions)
    last = env.step(actions)
    for earlier in (*first.values(), *_arrays(step)):
        shared = any(np.shares_memory(earlier, later) for later in _arrays(last))
        _expect(not shared, "two calls returned the same memory; return a copy")


def saved_episodes(domain: Domain, env: VectorEnv) -> None:
    """With `saves_episodes`, `state_dict` is enough to carry episodes on in a new env."""
    if not env.saves_episodes:
        return
    env.reset(_ALL, _levels(domain))
    env.step(_actions(env, 1))
    with closing(domain.make_env(_LANES)) as restored:
        restored.load_state_dict(env.state_dict())
        for seed in range(_FURTHER_STEPS):
            actions = _actions(env, seed)
            pair = [env.step(actions)], [restored.step(actions)]
            same = all(_episode(pair[0], lane) == _episode(pair[1], lane) for lane in range(_LANES))
            _expect(same, "the restored env plays differently; name all its state in `saved`")


def text_form(domain: Domain, env: VectorEnv) -> None:
    """`from_text(to_text(level))` is the level."""
    for level in _levels(domain):
        text = domain.to_text(level)
        again = domain.from_text(text)
        is_alike = domain.text_is_rounded and domain.to_text(again) == text
        _expect(is_alike or np.array_equal(again, level), "it differs")


def measures(domain: Domain, env: VectorEnv) -> None:
    """`metrics`, `solved` and `solvable` give one value for each level or return."""
    levels = _levels(domain)
    columns = {**domain.metrics(levels), "solved": domain.solved(np.zeros(_LANES))}
    if domain.has("solvable"):
        columns["solvable"] = domain.solvable(levels)
    for name, values in columns.items():
        _expect(getattr(values, "shape", None) == (_LANES,), f"{name!r} is not such an array")
        is_test = name in ("solved", "solvable")
        _expect(values.dtype == bool or not is_test, f"{name!r} is not boolean")


def mutate(domain: Domain, env: VectorEnv) -> None:
    """`mutate` gives playable children of the parents' shape, from `rng` alone."""
    parents = _levels(domain)
    children = domain.mutate(parents, 3, _rng())
    _expect(np.array_equal(parents, _levels(domain)), "it changed the parents; edit a copy")
    _expect((children.shape, children.dtype) == (parents.shape, parents.dtype), "they differ")
    again = domain.mutate(parents, 3, _rng())
    _expect(np.array_equal(children, again), "equal generators gave different children")
    env.reset(_ALL, children)


def picture(domain: Domain, env: VectorEnv) -> None:
    """`picture` gives (height, width, 3) uint8."""
    image = domain.picture(_levels(domain)[0])
    fits = image.ndim == 3 and image.shape[2] == 3 and image.dtype == np.uint8
    _expect(fits, f"it gave {image.shape} {image.dtype}")


def make_design_env(domain: Domain, env: VectorEnv) -> None:
    """A design takes exactly `num_steps` steps, terminates, and gives a playable level."""
    with closing(domain.make_design_env(_LANES)) as editor:
        first, played = _play_out(editor, editor.blank(_LANES, _rng()))
        _expect_in_space(first, editor.observation_space, _LANES)
        on_time = len(played) == editor.num_steps and played[-1].terminated.all()
        _expect(on_time, f"not every design terminated at step {editor.num_steps}")
        designed = editor.designed()
        generated = _levels(domain)
    alike = (designed.shape, designed.dtype) == (generated.shape, generated.dtype)
    _expect(alike, "designed levels differ in shape or dtype from generated ones")
    env.reset(_ALL, designed)


def make_recall_env(domain: Domain, env: VectorEnv) -> None:
    """It plays as the usual env does, and answers 0 or 1 for each lane and question."""
    with closing(domain.make_recall_env(_LANES)) as asking:
        usual = _play_out(env, _levels(domain)).steps
        asked = _play_out(asking, _levels(domain)).steps
        answers = asking.answers()
        shape = (_LANES, len(asking.question_weights))
    same = all(_episode(usual, lane) == _episode(asked, lane) for lane in range(_LANES))
    _expect(same, "its episodes differ")
    _expect(answers.shape == shape, f"its answers have shape {answers.shape}")
    _expect(np.isin(answers, (0, 1)).all(), "an answer is neither 0 nor 1")


def network(domain: Domain, env: VectorEnv) -> None:
    """The default network reads the observations and picks actions that the env takes."""
    student = make_network(domain, env).requires_grad_(False)
    inputs = student.inputs(env.reset(_ALL, _levels(domain)))
    policy, values, _ = student.step(inputs, student.initial_state(_LANES))
    _expect(values.shape == (_LANES,), f"its values have shape {tuple(values.shape)}")
    env.step(student.choose(policy, _rng()))


_CHECKS = (
    generator,
    resets,
    steps,
    idle_lanes,
    repeatable,
    owned_arrays,
    saved_episodes,
    reported_successes,
    text_form,
    measures,
    mutate,
    picture,
    make_design_env,
    make_recall_env,
    network,
)


class Finding(NamedTuple):
    """The result of one check."""

    name: str
    # "ok", "absent" for an optional part that the domain lacks, or "FAILED".
    outcome: str
    explanation: str = ""


def check_domain(domain: Domain) -> Iterator[Finding]:
    """Run every check, each on a new env."""
    for check in _CHECKS:
        name = check.__name__
        if name in OPTIONAL_PARTS and not domain.has(name):
            yield Finding(name, "absent", "optional")
            continue
        try:
            with closing(domain.make_env(_LANES)) as env:
                check(domain, env)
        except Exception as error:  # the domain's own code may raise anything
            yield Finding(name, "FAILED", f"{inspect.getdoc(check)} But {_describe(error)}.")
        else:
            yield Finding(name, "ok")


def _describe(error: Exception) -> str:
    if isinstance(error, _Broken):
        return str(error)
    if isinstance(error, SimulatorFailed):
        return str(error).rstrip(".")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}, line {frame.lineno}"
    return f"it raised {type(error).__name__}: {str(error).rstrip('.')} ({place})"


def report(env_id: str, flags: Mapping[str, Any]) -> None:
    """Print each finding.

    Args:
        env_id: The id.
        flags: Its `--level_ranges`, `--env_kwargs` and their kin.

    Raises:
        UserError: If the domain breaks the contract.
    """
    section = manifest_for(env_id).settings
    for name in flags:
        if section is None or name not in section.model_fields:
            raise UserError(f"{env_id} takes no {flag(name)}.")
    failed = []
    settings = Settings({"method": "dr", "env_name": env_id, **flags}, unused=["reload"])
    domain = make_domain(env_id, settings)
    for name, outcome, explanation in check_domain(domain):
        print(f"{outcome:7}{name}{explanation and ': '}{explanation}")
        failed += [name] * (outcome == "FAILED")
    if failed:
        raise UserError(f"{env_id} breaks the domain contract: {', '.join(failed)}.")
    with sharing({}):
        domain.try_out()  # which holds an adapter against the user's own code
    print(f"{env_id} keeps the domain contract.")
