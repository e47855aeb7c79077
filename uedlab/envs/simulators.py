"""A vector env over ordinary one-episode-at-a-time simulators, in this process or in workers."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.sharedctypes import RawArray
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.arguments import ComputeSettings
from uedlab.envs.action_log import ActionLog
from uedlab.envs.saved_simulators import padded, unpadded
from uedlab.envs.vector import Levels, Observations, Snapshots, Step, VectorEnv
from uedlab.util.cores import own_cores
from uedlab.util.env_values import observed, one_number, require_finite, require_listed
from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.sections import Settings
from uedlab.util.workers import InProcess, Worker, call_all

# A snapshot has room for this many actions.
_LONGEST_SAVED_EPISODE = 4096


class Simulator(ABC):
    """One lane of a `SimulatorEnv`. An episode must depend on its level and its actions alone.

    Attributes:
        observation_space: Its observations, by name.
        action_space: Its actions.
    """

    observation_space: spaces.Dict
    action_space: spaces.Space

    @abstractmethod
    def reset(self, level: np.ndarray) -> Mapping[str, Any]:
        """Start an episode.

        Args:
            level: One level.

        Returns:
            The first observation, by name.
        """

    @abstractmethod
    def step(self, action: Any) -> tuple[Mapping[str, Any], float, bool, bool]:
        """Take one step.

        Args:
            action: The action.

        Returns:
            The observation by name, the reward, terminated and truncated.
        """

    def verdict(self) -> float:
        """Judge the episode so far, if the simulator has a success test of its own.

        Returns:
            1 for a success, 0 for a failure and NaN for no verdict.
        """
        return math.nan

    def save(self) -> bytes:
        """Copy the episode under way, if the simulator can. Otherwise its actions are replayed.

        Returns:
            What `load` takes.
        """
        raise NotImplementedError

    def load(self, level: np.ndarray, saved: bytes, seed: int | None) -> None:
        """Carry on an episode that any simulator of the same domain has saved.

        Args:
            level: Its level.
            saved: What `save` gave.
            seed: If it is given, it seeds whatever is left to chance from here on.
        """
        raise NotImplementedError

    def render(self) -> np.ndarray | None:
        """Draw the episode as it is now.

        Returns:
            (height, width, 3) uint8, or None if it cannot draw.
        """
        return None

    def oracle(self) -> Any:
        """Ask a scripted expert, if the domain has one.

        Returns:
            The expert's action.
        """
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release whatever it holds."""


class _SharedArrays:
    """One row per lane of each named array, in memory that worker processes share."""

    def __init__(self, lanes: int, rows: Mapping[str, tuple[Any, Any]]) -> None:
        self._layout = {name: (shape or (), np.dtype(kind)) for name, (shape, kind) in rows.items()}
        self._memory = {
            name: RawArray("b", lanes * int(np.prod(shape)) * dtype.itemsize)
            for name, (shape, dtype) in self._layout.items()
        }

    def views(self) -> dict[str, np.ndarray]:
        """By name, (lanes, ...) arrays over that memory."""
        return {
            name: np.frombuffer(self._memory[name], dtype).reshape(-1, *shape)
            for name, (shape, dtype) in self._layout.items()
        }


class _Group:
    """The simulators of one worker's lanes.

    Args:
        make: Makes a simulator.
        observations: Where it writes them, by name.
        exchange: Where it reads `actions` and `stepping`, and writes `outcomes` and `verdicts`.
    """

    def __init__(
        self, make: Callable[[], Simulator], observations: _SharedArrays, exchange: _SharedArrays
    ) -> None:
        self._make = make
        self._exchange = exchange.views()
        self._layout = [
            (name, rows, rows.shape[1:], rows.dtype) for name, rows in observations.views().items()
        ]
        self._simulators: dict[int, Simulator] = {}
        self._all_lanes = [*range(len(self._exchange["stepping"]))]

    def reset(self, lanes: Sequence[int], levels: Levels) -> None:
        for lane, level in zip(lanes, levels, strict=True):
            self._write(lane, self._simulator(lane).reset(level))

    def step(self) -> None:
        is_stepping = self._exchange["stepping"].tolist()
        lanes = [lane for lane in self._simulators if is_stepping[lane]]
        rows = slice(None) if lanes == self._all_lanes else np.array(lanes, np.int64)
        # One flat list, since writing an array lane by lane is slow.
        outcomes: list[Any] = []
        # A copy, since a simulator may keep its action.
        for lane, action in zip(lanes, self._exchange["actions"][rows].copy(), strict=True):
            simulator = self._simulators[lane]
            observation, reward, terminated, truncated = simulator.step(action)
            if type(reward) is not float:
                reward = one_number(reward, "the reward")
            if not math.isfinite(reward):
                raise UserError(f"a reward is not finite: it is {reward}.")
            outcomes += reward, bool(terminated), bool(truncated), simulator.verdict()
            self._write(lane, observation)
        table = np.fromiter(outcomes, float, len(outcomes)).reshape(-1, 4)
        self._exchange["outcomes"][rows] = table[:, :3]
        self._exchange["verdicts"][rows] = table[:, 3]

    def save(self, lanes: Sequence[int]) -> list[bytes]:
        return [self._simulators[lane].save() for lane in lanes]

    def load(self, episodes: Sequence[tuple[int, np.ndarray, bytes, int | None]]) -> None:
        for lane, level, saved, seed in episodes:
            self._simulator(lane).load(level, saved, seed)

    def render(self, lane: int) -> np.ndarray | None:
        return self._simulators[lane].render() if lane in self._simulators else None

    def oracle(self, lane: int) -> Any:
        return self._simulators[lane].oracle()

    def close(self) -> None:
        for simulator in self._simulators.values():
            simulator.close()

    def _simulator(self, lane: int) -> Simulator:
        if lane not in self._simulators:
            self._simulators[lane] = self._make()
        return self._simulators[lane]

    def _write(self, lane: int, observation: Mapping[str, Any]) -> None:
        for name, rows, shape, dtype in self._layout:
            rows[lane] = observed(observation, name, shape, dtype)


class SimulatorEnv(VectorEnv):
    """A vector env of simulators, in `--num_workers` processes.

    Results never depend on that number. An observation or a reward that is missing, misshapen or
    not finite stops the run.

    Args:
        num_lanes: How many simulators.
        make: Makes one. Workers call it, so it must be picklable.
        settings: Every flag's value.
        replayable: Whether to save episodes under way, as their levels and actions. A resumed run
            plays them again, and restarts them if they then turn out otherwise.

    Attributes:
        copy_bytes: The room in a snapshot for what `Simulator.save` gives. With 0, a snapshot holds
            the episode's actions instead, and its luck cannot be drawn anew.
    """

    can_crash = True
    copy_bytes = 0

    def __init__(
        self,
        num_lanes: int,
        make: Callable[[], Simulator],
        settings: Settings,
        replayable: bool = True,
    ) -> None:
        super().__init__(num_lanes)
        example = make()
        self.observation_space = example.observation_space
        self.action_space = example.action_space
        example.close()
        self._choices = {
            name: part
            for name, part in self.observation_space.items()
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete)
        }
        self._judges = type(example).verdict is not Simulator.verdict
        self.saves_episodes = replayable
        self._make = make

        parts = {name: (part.shape, part.dtype) for name, part in self.observation_space.items()}
        exchanged = {
            "actions": (self.action_space.shape, self.action_space.dtype),
            "stepping": ((), bool),
            "outcomes": ((3,), float),  # the reward, terminated and truncated
            "verdicts": ((), float),
        }
        self._shared = _SharedArrays(num_lanes, parts), _SharedArrays(num_lanes, exchanged)
        self._observations = self._shared[0].views()
        self._exchange = self._shared[1].views()
        self._exchange["verdicts"][:] = np.nan

        self._num_workers = min(settings.of(ComputeSettings).num_workers or own_cores(), num_lanes)
        self._workers: list[Worker | InProcess] = []
        self._running = np.zeros(num_lanes, bool)
        self._log = ActionLog(num_lanes, self.action_space)
        # The lanes whose episodes came from a copy, so that the log cannot play them again.
        self._is_copied = np.zeros(num_lanes, bool)
        self._has_restored = False

    @property
    def restores(self) -> bool:  # type: ignore[override]
        return self.saves_episodes

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        if not self._workers:  # only now, so that an env that is never played starts no process
            kind = Worker if self._num_workers > 1 else InProcess
            group = partial(_Group, self._maker_for_play())
            self._workers = [kind(group, *self._shared) for _ in range(self._num_workers)]
        call_all(
            (worker, "reset", (lanes[rows].tolist(), levels[rows]))
            for worker, rows in self._shares(lanes)
        )
        self._running[lanes] = True
        self._is_copied[lanes] = False
        self._exchange["verdicts"][lanes] = np.nan
        if self.saves_episodes:
            self._log.start(lanes, levels)
        observations = self._observations_of(lanes)
        self._check(observations, ...)
        return observations

    def _maker_for_play(self) -> Callable[[], Simulator]:
        return self._make

    def step(self, actions: np.ndarray) -> Step:
        return self._step(actions, self._running)

    def _step(self, actions: np.ndarray, stepping: np.ndarray) -> Step:
        exchange = self._exchange
        exchange["actions"][:] = actions
        exchange["stepping"][:] = stepping
        exchange["outcomes"].fill(0)
        if self.saves_episodes:
            self._log.add(exchange["actions"], stepping & ~self._is_copied)
        call_all([(worker, "step", ()) for worker in self._workers])

        rewards, terminated, truncated = exchange["outcomes"].T.copy()
        observations = {name: rows.copy() for name, rows in self._observations.items()}
        step = Step(observations, rewards, terminated > 0, truncated > terminated)
        # Nothing is decided from the observation that a task ends on.
        self._check(observations, stepping & ~step.terminated)
        self._running[step.done] = False
        return step

    def _check(self, observations: Observations, played: Any) -> None:
        """For all lanes at once, which is much cheaper than lane by lane."""
        try:
            require_finite(observations)
            for name, space in self._choices.items():
                require_listed(name, observations[name][played], space)
        except UserError as error:
            raise SimulatorFailed(f"a simulator failed: {error}") from None

    def _observations_of(self, lanes: np.ndarray) -> Observations:
        return {name: rows[lanes] for name, rows in self._observations.items()}

    def snapshot(self, lanes: np.ndarray) -> Snapshots:
        episodes = [self._log.episode(lane) for lane in lanes.tolist()]
        levels = [level for level, _ in episodes]
        # Pickling adds a little to the bytes of each array.
        size = levels[0].nbytes + 512
        if not self.copy_bytes:
            action_bytes = self._exchange["actions"][0].nbytes
            return padded(episodes, size + _LONGEST_SAVED_EPISODE * action_bytes)

        shares = [(worker, lanes[rows].tolist()) for worker, rows in self._shares(lanes)]
        answers = call_all((worker, "save", (own_lanes,)) for worker, own_lanes in shares)
        copies: dict[int, bytes] = {}
        for (_, own_lanes), saved in zip(shares, answers, strict=True):
            copies.update(zip(own_lanes, saved, strict=True))
        parts = self._observations.values()
        records = [
            (level, copies[lane], [rows[lane].tobytes() for rows in parts])
            for lane, level in zip(lanes.tolist(), levels, strict=True)
        ]
        size += sum(rows[0].nbytes + 16 for rows in parts)
        return padded(records, size + self.copy_bytes)

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        records = unpadded(snapshots)
        if self.copy_bytes:
            self._load_copies(lanes, records, rng)
        else:
            levels, taken = zip(*records, strict=True)
            self._replay(lanes.tolist(), levels, taken)
            self.replayed_steps += sum(map(len, taken))
        return self._observations_of(lanes)

    def _load_copies(
        self, lanes: np.ndarray, records: list[Any], rng: np.random.Generator | None
    ) -> None:
        episodes = {}
        for lane, (level, copy, observation) in zip(lanes.tolist(), records, strict=True):
            seed = None if rng is None else int(rng.integers(2**32))
            episodes[lane] = lane, level, copy, seed
            for rows, data in zip(self._observations.values(), observation, strict=True):
                rows[lane] = np.frombuffer(data, rows.dtype).reshape(rows.shape[1:])
        call_all(
            (worker, "load", ([episodes[lane] for lane in lanes[rows].tolist()],))
            for worker, rows in self._shares(lanes)
        )
        self._log.start(lanes, np.stack([level for level, _, _ in records]))
        self._running[lanes] = self._is_copied[lanes] = True
        self._exchange["verdicts"][lanes] = np.nan

    def _shares(self, lanes: np.ndarray) -> list[tuple[Worker | InProcess, Any]]:
        """Each worker that owns any of these lanes, with an index of those that it owns."""
        if self._num_workers == 1:
            return [(self._workers[0], slice(None))]
        owners = lanes % self._num_workers
        return [(self._workers[owner], owners == owner) for owner in sorted(set(owners.tolist()))]

    def reported_successes(self) -> np.ndarray | None:
        return self._exchange["verdicts"].copy() if self._judges else None

    def render(self, lane: int) -> np.ndarray | None:
        return call_all([(self._workers[lane % self._num_workers], "render", (lane,))])[0]

    def oracle(self, lane: int) -> Any:
        return call_all([(self._workers[lane % self._num_workers], "oracle", (lane,))])[0]

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def state_dict(self) -> dict[str, Any]:
        # A copied episode is not kept, so whoever restored it must start its lane again.
        episodes = [episode for episode in self._log.episodes() if not self._is_copied[episode[0]]]
        return {"episodes": episodes, "checksum": self._checksum()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["episodes"]:
            # Where luck has changed an episode, an action that it took may now be refused.
            with suppress(SimulatorFailed):
                self._replay(*zip(*state["episodes"], strict=True))
                self._has_restored = state.get("checksum") in (None, self._checksum())
            if not self._has_restored:
                self.close()

    def has_restored(self) -> bool:
        return self._has_restored

    def _checksum(self) -> int:
        """Of which lanes are running, and of what they have last seen."""
        running = self._running & ~self._is_copied
        arrays = running, *(rows[running] for rows in self._observations.values())
        return zlib.crc32(b"".join(array.tobytes() for array in arrays))

    def _replay(
        self, lanes: Sequence[int], levels: Sequence[np.ndarray], taken: Sequence[np.ndarray]
    ) -> None:
        """Play these lanes' episodes again, while all other lanes stand still."""
        self.reset(np.array(lanes), np.stack(levels))
        actions = np.zeros_like(self._exchange["actions"])
        for t in range(max(map(len, taken))):
            stepping = np.zeros(self.num_lanes, bool)
            for lane, lane_actions in zip(lanes, taken, strict=True):
                if t < len(lane_actions):
                    actions[lane] = lane_actions[t]
                    stepping[lane] = True
            self._step(actions, stepping & self._running)
