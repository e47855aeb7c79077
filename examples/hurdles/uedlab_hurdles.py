"""A whole domain in one file: run along a track, and jump exactly where there is a hurdle."""

import numpy as np
from gymnasium import spaces

import uedlab

LENGTH = 8  # a level is LENGTH zeros and ones; a one is a hurdle


class HurdlesEnv(uedlab.VectorEnv):
    observation_space = spaces.Dict(ahead=spaces.Discrete(2))
    action_space = spaces.Discrete(2)  # run, jump
    saved, saves_episodes = ("tracks", "places", "running"), True

    def __init__(self, num_lanes: int) -> None:
        super().__init__(num_lanes)
        self.tracks = np.zeros((num_lanes, LENGTH + 1), np.int64)  # flat beyond the finish
        self.places = np.zeros(num_lanes, np.int64)
        self.running = np.zeros(num_lanes, bool)

    def ahead(self) -> np.ndarray:
        return self.tracks[np.arange(self.num_lanes), self.places]

    def reset(self, lanes: np.ndarray, levels: np.ndarray) -> dict[str, np.ndarray]:
        self.tracks[lanes, :LENGTH], self.places[lanes], self.running[lanes] = levels, 0, True
        return {"ahead": self.ahead()[lanes]}

    def step(self, actions: np.ndarray) -> uedlab.Step:
        fell = self.running & (actions != self.ahead())
        self.places += self.running & ~fell
        won = self.running & (self.places == LENGTH)
        self.running &= ~(fell | won)
        return uedlab.Step({"ahead": self.ahead()}, 1.0 * won, fell | won, np.zeros_like(won))


class Hurdles(uedlab.Domain):
    def make_env(self, num_lanes: int) -> HurdlesEnv:
        return HurdlesEnv(num_lanes)

    def generate(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return (rng.random((count, LENGTH)) < 0.3).astype(np.uint8)

    # The rest is optional. ACCEL needs `mutate`; `metrics` adds log columns.
    def mutate(self, levels: np.ndarray, num_edits: int, rng: np.random.Generator) -> np.ndarray:
        children = levels.copy()
        for places in rng.integers(LENGTH, size=(num_edits, len(levels))):
            children[np.arange(len(levels)), places] ^= 1
        return children

    def metrics(self, levels: np.ndarray) -> dict[str, np.ndarray]:
        return {"num_hurdles": levels.sum(axis=1)}


MANIFEST = uedlab.Manifest(name="hurdles", env_ids=["Hurdles-v0"], domain=Hurdles)
uedlab.register(MANIFEST)  # for `--plugin`; an installed copy is found by its entry point
