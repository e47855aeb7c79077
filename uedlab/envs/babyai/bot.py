"""BabyAI's bot, made to answer at every step."""

from contextlib import suppress
from typing import Any

from uedlab.util.errors import needs_extra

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
        planner, self._planner = self._planner, None
        if planner:
            try:
                return self._ask(planner, last_action)
            except _Circling:
                if (action := self._unlock_another_door(planner)) is not None:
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
