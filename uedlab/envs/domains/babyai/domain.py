"""One BabyAI id behind the domain contract."""

from functools import cached_property, partial

import gymnasium
import numpy as np

from uedlab.arguments import comma_list
from uedlab.envs.domain import Domain
from uedlab.envs.domains.babyai.manifest import HELD_OUT, SHUFFLED, InstructionSettings
from uedlab.envs.domains.babyai.simulator import BabyAISimulator
from uedlab.envs.simulators import SimulatorEnv
from uedlab.envs.vector import Levels
from uedlab.util.errors import UserError, unknown
from uedlab.util.sections import Settings


class BabyAIDomain(Domain):
    has_oracle = True
    frames_per_second = 4

    def __init__(self, env_id: str, settings: Settings) -> None:
        super().__init__(env_id, settings)
        plain, plus, name = env_id.partition("+")
        if plain not in gymnasium.registry:
            raise unknown("environment id", plain, gymnasium.registry)
        variant = plus + name
        if variant not in ("", HELD_OUT, SHUFFLED):
            raise unknown("id ending", variant, (HELD_OUT, SHUFFLED))
        phrases = [
            phrase.lower()
            for phrase in comma_list(settings.of(InstructionSettings).held_out_instructions)
        ]
        if variant == HELD_OUT and not phrases:
            raise UserError(f"{env_id} needs a run with --held_out_instructions.")
        self._make = partial(BabyAISimulator, plain, variant, phrases)
        if phrases:
            self._example.reset(np.zeros(1))
        for phrase in phrases if settings.get("env_name", env_id) == env_id else ():
            BabyAISimulator(plain, HELD_OUT, [phrase]).reset(np.zeros(1))

    @cached_property
    def _example(self) -> BabyAISimulator:
        return self._make()

    def reset_seed(self, level: np.ndarray) -> int:
        return int(level[-1])

    def make_env(self, num_lanes: int) -> SimulatorEnv:
        return SimulatorEnv(num_lanes, self._make, self.settings)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        return rng.integers(2**32, size=(count, 1))

    def picture(self, level: np.ndarray) -> np.ndarray:
        self._example.reset(level)
        return self._example.render()

    def instruction(self, level: np.ndarray) -> str:
        self._example.reset(level)
        return self._example.instruction
