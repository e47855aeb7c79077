"""What only a whole episode shows of a Gymnasium env: its step limit, and whether it judges."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from typing import Any

import numpy as np

from uedlab.envs.adapters.gymnasium_ids.step_limit import USUAL_LIMIT
from uedlab.envs.random_play import TERMINATED, TRUNCATED, trial_length, trial_steps
from uedlab.envs.trial_record import record_of
from uedlab.envs.vector import Observations, VectorEnv
from uedlab.util.errors import SimulatorFailed, notice

_MOST_PROBED_STEPS = 5000
_LONGEST_PROBED_EPISODE = 20_000
_SILENT_SECONDS = 2


def shows_limit(domain: Any, env: VectorEnv) -> bool:
    """Whether long random episodes in the first lane of `env` meet a limit of the task's own."""
    endings = []
    message = (
        f"{domain.env_id} declares no step limit, so uedlab plays up to "
        f"{_LONGEST_PROBED_EPISODE:,} steps to find one. --max_episode_steps skips this."
    )
    announce = cache(partial(notice, message))  # only once
    with suppress(SimulatorFailed):
        for seed in range(2):
            level = domain.example_level(seed)[None]
            steps = trial_steps(domain, env, np.arange(1), level, _LONGEST_PROBED_EPISODE, seed)
            [(length, last)] = deque(enumerate(_announced(steps, announce)), 1)
            if last[TRUNCATED][0] or (length > USUAL_LIMIT and length in endings):
                return True
            if not last[TERMINATED][0]:
                break
            endings.append(length)
    return False


def gives_verdict(domain: Any) -> bool:
    """Whether random episodes are judged, perhaps only at their ends."""
    record = record_of(domain)
    last_moments = [episode.moments[-1] for episode in record.episodes]
    if record.is_judged or any(last.terminated or last.truncated for last in last_moments):
        return record.is_judged
    if trial_length(domain, _MOST_PROBED_STEPS) < _MOST_PROBED_STEPS:
        return False  # there is no time to look further, and training notes any verdict that comes
    level = domain.example_level(0)[None]
    with closing(domain.make_env(domain.trial_lanes)) as env, suppress(SimulatorFailed):
        for _ in trial_steps(domain, env, np.arange(1), level, _MOST_PROBED_STEPS):
            verdicts = env.reported_successes()
            if verdicts is not None and np.isfinite(verdicts).any():
                return True
    return False


def _announced(
    steps: Iterator[Observations], announce: Callable[[], None]
) -> Iterator[Observations]:
    """The same steps. If they take long, the user is told why."""
    deadline = time.monotonic() + _SILENT_SECONDS
    for step in steps:
        yield step
        if time.monotonic() > deadline:
            announce()
            break
    yield from steps
