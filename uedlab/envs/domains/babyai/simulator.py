"""One BabyAI level at a time, with its bot."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from uedlab.envs.domains.babyai.manifest import HELD_OUT, SHUFFLED, shortened
from uedlab.envs.simulators import Simulator
from uedlab.models.inputs import Utf8
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.images import captioned

LAST_STEP = 1023
_MISSION = Utf8()
_MOST_DRAWS = 2000
_MOST_AGENT_PLACES = 2000


with needs_extra("BabyAI", "minigrid"):
    from minigrid.utils.baby_ai_bot import BabyAIBot, GoNextToSubgoal, OpenSubgoal

# A plan that leads to an action takes about ten.
_MOST_SUBGOALS_READ = 100


class _Circling(Exception):
    """The bot keeps planning, and never acts."""


class _Plan(list[Any]):
    """The bot's stack of subgoals. It reads the top one in each round of planning."""

    reads = 0

    def __getitem__(self, index: Any) -> Any:
        self.reads += 1
        if self.reads > _MOST_SUBGOALS_READ:
            raise _Circling
        return super().__getitem__(index)


class Bot:
    """Advises in one episode of `env`, whoever takes the steps."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._planner: Any = None

    def advise(self, last_action: Any) -> int | None:
        """The next action, or None if it sees no way."""
        planner = self._planner
        self._planner = None
        if planner:
            try:
                return self._ask(planner, last_action)
            except _Circling:
                action = self._unlock_another_door(planner)
                if action is not None:
                    return action
            except Exception:  # it raises many kinds after others' actions
                pass
        with suppress(Exception):
            planner = BabyAIBot(self._env)
            if self._env.carrying and not self._env.step_count:
                del planner.stack[-2:]  # it would look for ever for what it starts out holding
            return self._ask(planner, None)
        return None

    def _ask(self, planner: Any, last_action: Any) -> int:
        planner.stack = _Plan(planner.stack)
        action = int(planner.replan(last_action))
        self._planner = planner
        return action

    def _unlock_another_door(self, stuck: Any) -> int | None:
        """It circles when the key to the nearest locked door lies behind another one."""
        for door in (cell for cell in self._env.grid.grid if getattr(cell, "is_locked", False)):
            with suppress(Exception):
                planner = BabyAIBot(self._env)
                planner.vis_mask = stuck.vis_mask.copy()
                planner.stack += [OpenSubgoal(planner), GoNextToSubgoal(planner, door, "Open")]
                return self._ask(planner, None)
        return None


def _limit_agent_places(env: Any) -> None:
    """In a crowded room, BabyAI can look for ever for a place where the agent faces no object."""
    place = env.place_obj
    tries = 0

    def limited(obj: Any, *where: Any, **how: Any) -> Any:
        nonlocal tries
        tries = tries + 1 if obj is None else 0  # None stands for the agent
        if tries > _MOST_AGENT_PLACES:
            tries = 0
            raise RecursionError("no place for the agent")  # it then draws another layout
        return place(obj, *where, **how)

    env.place_obj = limited


class BabyAISimulator(Simulator):
    """A level is a seed. From it, levels are drawn until the instruction is on the right side of
    the split."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (7, 7, 3), np.uint8),
        direction=spaces.Discrete(4),
        mission=_MISSION,
        step=spaces.Box(0, LAST_STEP, (), np.int64),
    )
    action_space = spaces.Discrete(7)

    def __init__(self, env_id: str, variant: str, held_out: Sequence[str]) -> None:
        self._env: Any = gymnasium.make(env_id, disable_env_checker=True).unwrapped
        _limit_agent_places(self._env)
        self._variant = variant
        self._held_out = held_out

    def reset(self, level: np.ndarray) -> Mapping[str, Any]:
        seed = int(level[-1])
        other = self._draw(seed + 2**32)["mission"] if self._variant == SHUFFLED else None
        seen = self._draw(seed)
        self.instruction = other or seen["mission"]
        fits = len(self.instruction) <= _MISSION.shape[0]
        self._encoded = _MISSION.encode(self.instruction if fits else shortened(self.instruction))
        self._bot = Bot(self._env)
        self._last_action = None
        return self._observe(seen)

    def _draw(self, seed: int) -> dict[str, Any]:
        with redirect_stdout(io.StringIO()):  # it prints each rejected layout
            for draw in range(_MOST_DRAWS):
                seen, _ = self._env.reset(seed=None if draw else seed)
                is_held_out = any(phrase in seen["mission"] for phrase in self._held_out)
                if is_held_out == (self._variant == HELD_OUT):
                    return seen
        which = "no" if self._variant == HELD_OUT else "every"
        raise UserError(f"{which} instruction holds {' or '.join(map(repr, self._held_out))}.")

    def step(self, action: Any) -> tuple[Mapping[str, Any], float, bool, bool]:
        self._last_action = self._env.actions(int(action))
        seen, reward, terminated, truncated, _ = self._env.step(self._last_action)
        return self._observe(seen), reward, terminated, truncated

    def _observe(self, seen: dict[str, Any]) -> dict[str, Any]:
        return seen | {"mission": self._encoded, "step": min(self._env.step_count, LAST_STEP)}

    def oracle(self) -> int | None:
        return self._bot.advise(self._last_action)

    def render(self) -> np.ndarray:
        frame = self._env.get_frame(tile_size=24 if self._env.width < 12 else 12)
        return captioned(frame, textwrap.fill(self.instruction, frame.shape[1] // 7))
