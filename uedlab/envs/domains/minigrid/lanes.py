"""MiniGrid's compiled rules as a vector env. Each lane's episode is one row of bytes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.minigrid_env import MiniGridEnv

from uedlab.envs.domains.minigrid.episodes import (
    HAS_LOST,
    HAS_WON,
    HEADER_BYTES,
    IDLE,
    RUNNING,
    codes_of,
    header_of,
    parts_of,
)
from uedlab.envs.domains.minigrid.rules import NUM_ACTIONS, reward_of_win, step
from uedlab.envs.domains.minigrid.simulator import picture_of
from uedlab.envs.domains.minigrid.views import draw_grid, draw_view
from uedlab.envs.grid.world import GOES_ON, WON
from uedlab.envs.nesting import BARE
from uedlab.envs.vector import Levels, Observations, Snapshots, Step, VectorEnv
from uedlab.util.errors import SimulatorFailed
from uedlab.util.jit import jit

# These loops allocate nothing, and counting references to each lane's views doubles their time.
_loop = jit(None, _nrt=False)


class Interface(NamedTuple):
    """How a MiniGrid env meets its student.

    Attributes:
        observation_space: MiniGrid's image, direction and mission, or the image alone.
        action_space: The first few of MiniGrid's actions, and usually all.
        view_size: The side of the agent's view.
        shows_grid: Whether the image is the whole grid, in place of that view.
    """

    observation_space: spaces.Dict
    action_space: spaces.Space
    view_size: int
    shows_grid: bool


class CompiledEnv(VectorEnv):
    """Plays MiniGrid's levels under the compiled rules.

    Args:
        num_lanes: How many levels are played side by side.
        interface: The observations and the actions.
        row_bytes: The size of a snapshot. It grows if a larger level is played, such as one from
            a file.
        starts_of: Gives the (n, any size) rows with which (n, ...) levels start.
    """

    saves_episodes = restores = True

    def __init__(
        self,
        num_lanes: int,
        interface: Interface,
        row_bytes: int,
        starts_of: Callable[[Levels], np.ndarray],
    ) -> None:
        super().__init__(num_lanes)
        self.observation_space = space = interface.observation_space
        self.action_space = interface.action_space
        self._interface = interface
        self._starts_of = starts_of
        self._is_bare = BARE in space.spaces
        self._image_shape: Any = space[BARE if self._is_bare else "image"].shape
        self._all_lanes = np.arange(num_lanes)
        self._rows = np.zeros((num_lanes, row_bytes), np.uint8)
        # Each lane's mission as it is observed, so that a step need only copy it.
        mission_shape: Any = (0,) if self._is_bare else space["mission"].shape
        self._missions = np.zeros((num_lanes, *mission_shape), np.uint8)
        # The cells where each agent has been. They are for pictures alone, and are not saved.
        self._trails = np.zeros((num_lanes, row_bytes // 2), bool)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        return self.restore(lanes, self._starts_of(levels))

    def step(self, actions: np.ndarray) -> Step:
        rewards = np.zeros(self.num_lanes)
        terminated = np.zeros(self.num_lanes, bool)
        truncated = np.zeros(self.num_lanes, bool)
        actions = np.ascontiguousarray(actions, np.int64)
        _step_lanes(self._rows, self._trails, actions, rewards, terminated, truncated)
        return Step(self._observe(self._all_lanes), rewards, terminated, truncated)

    def snapshot(self, lanes: np.ndarray) -> Snapshots:
        return self._rows.take(lanes, axis=0)

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        """Any lane will do, even one that was never reset. These rules have no luck to redraw."""
        lanes = np.ascontiguousarray(lanes, np.int64)
        snapshots = np.ascontiguousarray(snapshots, np.uint8)
        more_bytes = snapshots.shape[1] - self._rows.shape[1]
        if more_bytes > 0:
            self._rows = np.pad(self._rows, ((0, 0), (0, more_bytes)))
            self._trails = np.pad(self._trails, ((0, 0), (0, more_bytes // 2)))
        _load_lanes(self._rows, self._missions, self._trails, lanes, snapshots)
        return self._observe(lanes)

    def reported_successes(self) -> np.ndarray:
        return _verdicts(self._rows)

    def render(self, lane: int) -> np.ndarray | None:
        """MiniGrid's own picture of the episode, with the agent's view and its trail."""
        episode = header_of(self._rows[lane])
        if episode["status"] == IDLE:
            return None
        width = int(episode["width"])
        env = MiniGridEnv(
            MissionSpace(lambda: ""),
            width=width,
            height=int(episode["height"]),
            see_through_walls=bool(episode["sees_through_walls"]),
            agent_view_size=self._interface.view_size,
        )
        env.grid, _ = Grid.decode(codes_of(self._rows[lane]))
        env.agent_pos = int(episode["x"]), int(episode["y"])
        env.agent_dir = int(episode["heading"])
        visited = np.flatnonzero(self._trails[lane]).tolist()
        return picture_of(env, {(place % width, place // width) for place in visited})

    def state_dict(self) -> dict[str, Any]:
        # A Python env that is given this state finds no episodes, and starts new ones.
        return {"rows": self._rows.copy(), "episodes": []}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take its own state, or that of a Python env, which lists levels and actions."""
        if "rows" in state:
            self.restore(self._all_lanes, state["rows"])
        for lane, level, actions in state["episodes"]:
            alone = CompiledEnv(1, self._interface, self._rows.shape[1], self._starts_of)
            alone.reset(alone._all_lanes, level[None])
            for action in actions:
                alone.step(np.array([action]))
            self.restore(np.array([lane]), alone._rows)

    def has_restored(self) -> bool:
        return bool(self._rows.any())

    def _observe(self, lanes: np.ndarray) -> Observations:
        images = np.zeros((len(lanes), *self._image_shape), np.uint8)
        directions = np.zeros(len(lanes), np.int64)
        if not _observe_lanes(self._rows, lanes, self._interface.shows_grid, images, directions):
            raise SimulatorFailed(
                f"a level has another size than its observation, which is {self._image_shape}."
            )
        if self._is_bare:
            return {BARE: images}
        missions = self._missions.take(lanes, axis=0)
        return {"direction": directions, "image": images, "mission": missions}


@_loop
def _load_lanes(
    rows: np.ndarray,
    missions: np.ndarray,
    trails: np.ndarray,
    lanes: np.ndarray,
    snapshots: np.ndarray,
) -> None:
    size = snapshots.shape[1]
    if len(lanes) != len(snapshots) or size < HEADER_BYTES or size % 8:
        raise ValueError("give one level or snapshot for each lane")
    for index, lane in enumerate(lanes):
        if not 0 <= lane < len(rows):
            raise ValueError("there is no such lane")
        episode, _ = parts_of(snapshots[index])
        mission_start = HEADER_BYTES + 2 * episode.width * episode.height
        # Compiled code checks no index, so it must be able to trust these.
        is_placed = 0 <= episode.x < episode.width and 0 <= episode.y < episode.height
        fits = 0 <= episode.mission_bytes <= size - mission_start and 0 <= episode.heading < 4
        if not (fits and (is_placed or (episode.status == IDLE and episode.width == 0))):
            raise ValueError("this is no snapshot of a MiniGrid episode")
        for place in range(size):
            rows[lane, place] = snapshots[index, place]
        rows[lane, size:] = 0
        trails[lane] = False
        missions[lane] = 0
        for place in range(min(episode.mission_bytes, missions.shape[1])):
            missions[lane, place] = snapshots[index, mission_start + place]


@_loop
def _step_lanes(
    rows: np.ndarray,
    trails: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    if len(actions) != len(rows):
        raise ValueError("give one action for each lane")
    for lane in range(len(rows)):
        episode, cells = parts_of(rows[lane])
        if episode.status != RUNNING:
            continue
        if not 0 <= actions[lane] < NUM_ACTIONS:
            raise ValueError("MiniGrid's actions run from 0 to 6")
        trails[lane, episode.y * episode.width + episode.x] = True
        ending = step(episode, cells, actions[lane])
        terminated[lane] = ending != GOES_ON
        truncated[lane] = ending == GOES_ON and episode.steps >= episode.limit
        if ending == WON:
            rewards[lane] = reward_of_win(episode)
            episode.status = HAS_WON
        elif terminated[lane] or truncated[lane]:
            episode.status = HAS_LOST


@_loop
def _observe_lanes(
    rows: np.ndarray,
    lanes: np.ndarray,
    shows_grid: bool,
    images: np.ndarray,
    directions: np.ndarray,
) -> bool:
    """False if a whole grid does not fit its image."""
    for index, lane in enumerate(lanes):
        episode, cells = parts_of(rows[lane])
        if episode.status == IDLE:
            continue
        directions[index] = episode.heading
        if not shows_grid:
            draw_view(episode, cells, images[index])
        elif episode.width == images.shape[1] and episode.height == images.shape[2]:
            draw_grid(episode, cells, images[index])
        else:
            return False
    return True


@jit
def _verdicts(rows: np.ndarray) -> np.ndarray:
    verdicts = np.full(len(rows), np.nan)
    for lane in range(len(rows)):
        episode, _ = parts_of(rows[lane])
        if episode.status in (HAS_WON, HAS_LOST):
            verdicts[lane] = episode.status == HAS_WON
    return verdicts
