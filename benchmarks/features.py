"""Every feature on a small and a large input, as two tables. Run it when nothing else does.

Ratios are medians over alternating turns. It needs the `dev` extra, and takes about twenty minutes.
`--only` picks rows by a word of their names. Rows on rejax need what `against_rejax.py` does, and
those on an earlier version need `--before`, a folder that holds its source.
"""

import argparse
import importlib.util
import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import against_sb3
import gymnasium
import numpy as np
from cycle import RSS_UNITS_PER_GB, seconds
from speed import CONTENDER, ROOT, Contender, avx2_over_floor, turn

import uedlab
from uedlab.models.compute import older_objects_spared, tuned_torch
from uedlab.util.plugins import load_plugins

ROUNDS, STEPS = 9, 200
GAMES, XLAND = (str(ROOT / name) for name in ("benchmarks/games.py", "examples/xland_rulesets.py"))
MAZE, HOPPER = {"preset": "maze_dr"}, {"preset": "rrls_hopper", "method": "dr"}
SOKOBAN = {"env_name": "Sokoban-9-v0", "method": "dr"}
# A child's peak memory starts from its parent's, so a small process stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
Row = tuple[str, Callable[[], float], Callable[[], float] | None]


def against(one: Any, other: Any, threads: int = 1, warm_up: int = 40, cycles: int = 5) -> float:
    """One's steps a second on so many threads, over the other's on one."""
    sizes = [uedlab.train(**flags, dry_run=True).settings for flags in (one, other)]
    first, second = (size["num_processes"] * size["num_steps"] for size in sizes)
    with (
        Contender(one | {"num_workers": threads}, threads) as own,
        Contender(other | {"num_workers": 1}) as theirs,
    ):
        turn(warm_up, own, theirs)
        ratios = [turn(cycles, own) / turn(cycles, theirs) for _ in range(ROUNDS)]
    return statistics.median(ratios) * first / second


def over_earlier(flags: Any, folder: Path) -> float:
    """Steps a second over those of the version in that folder, by the processor's time."""
    now = CONTENDER.replace("perf_counter", "process_time")
    earlier = f"import os; os.chdir({str(folder)!r})\n{now}"
    with Contender(flags, code=now) as own, Contender(flags, code=earlier) as theirs:
        turn(20, own, theirs)
        return statistics.median([turn(3, own) / turn(3, theirs) for _ in range(ROUNDS)])


def over_rejax(kind: str, lanes: int) -> float:
    """In a process of its own, which holds JAX to one core."""
    script = str(ROOT / "benchmarks/against_rejax.py")
    line = [sys.executable, script, f"--envs={kind}", f"--lanes={lanes}", f"--rounds={ROUNDS}"]
    return float(subprocess.check_output(line, stderr=subprocess.DEVNULL).split(b"x")[0])


def seconds_to_solve(threads: int, solved_rate: float = 0.95) -> float:
    """The seconds that `make demo` trains until it reaches that rate, tests aside."""
    tests: list[float] = []
    rates: list[float] = []

    def is_solved(row: uedlab.LogRow) -> bool:
        start = time.perf_counter()
        rates.append(uedlab.evaluate(row.policy, benchmark="maze12").solved_rate or 0)
        tests.append(time.perf_counter() - start)
        return rates[-1] >= solved_rate

    flags: Any = {"preset": "maze_fast", "log_dir": "logs", "test_env_names": ""}
    flags |= {"log_interval": 50, "num_threads": threads}
    whole = seconds(lambda: uedlab.train(**flags, callbacks=[is_solved]))
    return whole - sum(tests) if rates[-1] >= solved_rate else np.nan


def demo_on_two_cores() -> float:
    seconds_to_solve(2, solved_rate=0)  # it compiles
    return seconds_to_solve(1) / seconds_to_solve(2)


def over_dr(method: str, env_id: str) -> float:
    task = {"plugin": GAMES, "env_name": env_id}
    return against(task | {"method": method}, task | {"method": "dr"}, warm_up=100, cycles=10)


def over_no_scout(env_id: str) -> float:
    """Over cycles 100 to 190, by when a student wins nearly all fresh levels of Lava and Puck."""
    task = {"plugin": GAMES, "env_name": env_id}
    return against(task, task | {"scout": False}, warm_up=100, cycles=10)


def through_adapter(env_id: str, lanes: int, direct: Callable[[np.ndarray], object]) -> float:
    """The time of steps and of the resets that they call for, over that of `direct`'s steps."""
    domain, rng = uedlab.make_domain(env_id), np.random.default_rng(0)
    levels, actions = domain.generate(lanes, rng), rng.integers(2, size=(STEPS, lanes))
    with closing(domain.make_env(lanes)) as env:
        env.reset(np.arange(lanes), levels)

        def ours() -> None:
            for row in actions:
                if len(ended := env.step(row).done.nonzero()[0]):
                    env.reset(ended, levels[: len(ended)])

        def theirs() -> None:
            for row in actions:
                direct(row)

        return statistics.median([seconds(ours) / seconds(theirs) for _ in range(ROUNDS + 1)][1:])


def vector_env(lanes: int, mode: str) -> float:
    make = partial(gymnasium.make_vec, "CartPole-v1", vectorization_mode=mode)
    uedlab.register_vector_env(env_id := f"Carts-{mode}-{lanes}-v0", make)
    with closing(make(lanes)) as env:
        env.reset(seed=0)
        return through_adapter(env_id, lanes, env.step)


def jax_env(lanes: int) -> float:
    """Directly it is xminigrid's own autoreset under `jit` and `vmap`, with results read back."""
    import jax
    from xminigrid.wrappers import GymAutoResetWrapper

    [example] = load_plugins([XLAND])
    env, keys = GymAutoResetWrapper(example.ENV), jax.random.split(jax.random.key(0), lanes)
    params = example.PARAMS.replace(ruleset=jax.vmap(example.generate)(keys))
    now, step = jax.jit(jax.vmap(env.reset))(params, keys), jax.jit(jax.vmap(env.step))

    def direct(actions: np.ndarray) -> object:
        nonlocal now
        now = step(params, now, actions)
        return [*map(np.asarray, (now.observation, now.reward, now.step_type))]

    return through_adapter("XLandRulesets-v0", lanes, direct)


def over_sb3(env_id: str, **flags: Any) -> float:
    with tuned_torch(1), older_objects_spared():
        return against_sb3.steps_ratio(env_id, ROUNDS, method="dr", **flags)[1]


def ratios(before: Path | None) -> Iterator[Row]:
    wide = {"num_envs": 1024}
    if importlib.util.find_spec("rejax"):
        for kind, words in (("game", "as a game"), ("jax", "through register_jax_env")):
            name = f"CartPole {words}, over rejax: 16 lanes, 256"
            yield name, partial(over_rejax, kind, 16), partial(over_rejax, kind, 256)
    if before:
        lava = {"plugin": "benchmarks/games.py", "env_name": "Lava-v0", "method": "dr"}
        yield (
            "The default student over an earlier version: Sokoban, Lava",
            partial(over_earlier, SOKOBAN, before),
            partial(over_earlier, lava, before),
        )
    for name, small, large in [
        (
            "Gymnasium steps a second over SB3's: CartPole, LunarLander",
            "CartPole-v1",
            "LunarLander-v3",
        ),
        ("The same for Pendulum, and for MuJoCo's Hopper", "Pendulum-v1", "MuJoCo-Hopper-v5"),
    ]:
        yield name, partial(over_sb3, small), partial(over_sb3, large)
    yield "The same for CartPole at 256 lanes", partial(over_sb3, "CartPole-v1", num_envs=256), None
    yield (
        "A game with a budget of 600,000 steps, over maze_dr",
        partial(against, SOKOBAN | {"num_env_steps": 600_000}, MAZE),
        None,
    )
    yield (
        "A game over maze_dr: Sokoban of side 9, and of 21",
        partial(against, SOKOBAN, MAZE),
        partial(against, SOKOBAN | {"env_kwargs": "{side: 21}"}, MAZE),
    )
    for method in ("online_accel", "auto"):
        name = f"{method} over DR with short episodes: Ice, Runner"
        yield name, partial(over_dr, method, "Ice-v0"), partial(over_dr, method, "Runner-v0")
    yield (
        "The default over --scout false, where no scout is needed: Lava, Puck",
        partial(over_no_scout, "Lava-v0"),
        partial(over_no_scout, "Puck-v0"),
    )
    yield (
        "The same while the scout is at work: Ice, Runner",
        partial(over_no_scout, "Ice-v0"),
        partial(over_no_scout, "Runner-v0"),
    )
    for kind, mode in (("native vector env", "vector_entry_point"), ("SyncVectorEnv", "sync")):
        sizes = (256, 8192) if mode != "sync" else (16, 128)
        name = f"A {kind}'s time through the adapter: {sizes[0]} lanes, {sizes[1]:,}"
        yield name, partial(vector_env, sizes[0], mode), partial(vector_env, sizes[1], mode)
    yield (
        "A JAX env's time through it: 64 lanes, 1,024",
        partial(jax_env, 64),
        partial(jax_env, 1024),
    )
    yield (
        "maze_dr on two cores over one: 256 lanes, 1,024",
        partial(against, MAZE, MAZE, 2),
        partial(against, MAZE | wide, MAZE | wide, 2, 10, 2),
    )
    yield "The time of `make demo` to 0.95, on one core over two", demo_on_two_cores, None
    yield "Hopper on two cores over one", partial(against, HOPPER, HOPPER, 2, 10, 2), None
    yield "The small student's time on AVX2 over its floor", partial(avx2_over_floor, ROUNDS), None
    yield (
        "Steps a second at 10,240 lanes over 1,024: Sokoban, maze_dr",
        partial(against, SOKOBAN | {"num_envs": 10240}, SOKOBAN | wide, 1, 1, 1),
        partial(against, MAZE | {"num_envs": 10240}, MAZE | wide, 1, 1, 1),
    )


def commands() -> Iterator[tuple[str, str, list[str], Any, Any]]:
    """A name, the command, its arguments, and the flags of the small and of the large input."""
    quiet = {"log_dir": "logs", "test_env_names": "", "num_threads": 1, "num_workers": 1}
    task: Any
    for name, task, small, large in [
        ("Sokoban", {"env_name": "Sokoban-9-v0", "num_envs": 1024}, 65_536, 655_360),
        ("CartPole", {"env_name": "CartPole-v1"}, 20_480, 204_800),
        ("Hopper", HOPPER, 8192, 81_920),
    ]:
        sizes = ({**quiet, **task, "num_env_steps": steps} for steps in (small, large))
        yield f"train {name}: {small:,} steps, {large:,}", "train", [], *sizes  # type: ignore[misc]
    shipped = ["pretrained:maze"]
    tests = ({"benchmark": "maze12", "num_episodes": count} for count in (10, 1000))
    yield "eval maze12: 10 episodes each, 1,000", "eval", shipped, *tests  # type: ignore[misc]
    worst = {"cvar": True, "cvar_num_levels": 500}, {"cvar": True}
    yield "eval --cvar: 500 levels, 10,000", "eval", shipped, *worst
    yield "probe: 2,000 episodes, 20,000", "probe", shipped, {"num_episodes": 2000}, {}


def both_ways(command: str, arguments: list[str], flags: Any) -> str:
    """The seconds and peak memory of the command, and the seconds of the call once it is loaded."""
    words = [f"--{name}={value}" for name, value in flags.items()]
    line, start = [sys.executable, "-m", "uedlab", command, *arguments, *words], time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK, *line]))
    whole = time.perf_counter() - start
    call = getattr(uedlab, "evaluate" if command == "eval" else command)
    inside = seconds(lambda: call(*arguments, **flags))
    return f"{whole:.1f} s, {peak / RSS_UNITS_PER_GB:.2f} GB | {inside:.1f} s"


def show(name: str, *cells: Callable[[], str]) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        texts = [cell() for cell in cells]
    print(f"| {name} | {' | '.join(texts)} |", flush=True)


def times(ratio: Callable[[], float] | None) -> str:
    return f"{ratio():.2f}x" if ratio else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--before", type=lambda folder: Path(folder).resolve(strict=True))
    options = parser.parse_args()
    words = options.only.split(",")
    with tempfile.TemporaryDirectory() as folder, chdir(Path(folder)):
        print(
            "| Feature | Small, command | Python | Large, command | Python |\n|---|---|---|---|---|"
        )
        for name, command, arguments, *sizes in commands():
            if any(word in name for word in words):
                show(name, *(partial(both_ways, command, arguments, flags) for flags in sizes))
        print("\n| Ratio | Small | Large |\n|---|---|---|")
        for name, *pair in ratios(options.before):
            if any(word in name for word in words):
                show(name, *(partial(times, one) for one in pair))


if __name__ == "__main__":
    main()
