"""A run's whole changing state, advanced one cycle at a time. It writes no file."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from uedlab.algos.builder import Builder
from uedlab.arguments import BudgetSettings, ComputeSettings, RolloutSettings
from uedlab.config.rollout_size import MOST_SHARE_OF_START_UP, TIMED_CYCLES
from uedlab.envs.registry import make_domain
from uedlab.methods.base import Arena, Cycle, Method
from uedlab.methods.registry import methods
from uedlab.models.compute import one_torch_thread
from uedlab.native import using
from uedlab.runs.policy import Counters
from uedlab.samplers.buffer_sampler import buffer_of
from uedlab.training.hardware import backend_for, device_for, fuse_for
from uedlab.util.errors import UserError, warn
from uedlab.util.ranks import ALONE, Ranks
from uedlab.util.registry import load
from uedlab.util.sections import Settings
from uedlab.util.state import Stateful
from uedlab.util.torch_rng import torch_turn
from uedlab.util.workers import core_seconds


class Trainer(Stateful):
    """Builds a run's arena and method, and runs cycles until a budget is spent.

    Args:
        settings: Every flag's value.
        ranks: The processes that share the lanes.

    Attributes:
        arena: The agents, the collectors and the domain.
        method: The curriculum.
        backend: What runs the networks: native code or torch.
        cycles: How many have been run.
        core_seconds: Their processor time, and with costly steps all the time around them too. It
            is counted only under a time budget, so that other runs' checkpoints repeat exactly.
        stopped_under: The budget under which a callback ended the run. Under another it goes on.
    """

    saved = ("cycles", "core_seconds", "stopped_under", "arena", "method")

    def __init__(self, settings: Settings, ranks: Ranks = ALONE) -> None:
        device = device_for(settings)
        # So that a compiled run starts from the same weights on any number of threads.
        threads = one_torch_thread() if fuse_for(settings) == "network" else nullcontext()
        with torch_turn(), threads:
            method_class = load(methods[settings.method].method)
            builder = Builder(make_domain(settings.env_name, settings), device, ranks)
            self.arena = Arena(builder, getattr(method_class, "lane_groups", 1))
            self.method: Method = method_class(self.arena)
        networks = [agent.network for agent in self.arena.agents.values()]
        self.backend = backend_for(settings, networks)

        budget = settings.of(BudgetSettings)
        self._max_cycles = budget.num_env_steps // settings.of(RolloutSettings).steps_per_rollout
        self._max_updates = budget.max_student_updates
        self._max_seconds = 60 * (budget.max_core_minutes or 0)
        self._budget = budget.model_dump_json()
        self.cycles = 0
        self.core_seconds = 0.0
        self.stopped_under = ""
        self._has_costly_steps = bool(settings.of(ComputeSettings).step_seconds)
        self._charged_until = core_seconds()

    def charge_start_up(self, started_at: float) -> None:
        """With costly steps, have a budget of time pay for all that a new run has done so far.

        With cheap steps it pays only for cycles. The rest is then mostly compiling, which a cache
        changes, and which would make equal budgets unequal.

        Args:
            started_at: `core_seconds()` from before the domain was first inspected.
        """
        now = core_seconds()
        self._charged_until = now
        if self.cycles or not (self._has_costly_steps and self._max_seconds):
            return
        # The last cycle may begin just before the end, so it is paid for in advance.
        seconds = now - started_at + self._max_seconds / TIMED_CYCLES
        most = MOST_SHARE_OF_START_UP * self._max_seconds
        self._charged_until -= min(seconds, most)
        if seconds > most:
            warn(
                f"starting took {now - started_at:.1f} seconds, so the run will overrun its budget "
                f"of {self._max_seconds:g}. Raise --max_core_minutes."
            )

    @property
    def progress(self) -> float:
        """The spent share of whichever budget is nearer its end."""
        by_updates = self.arena.student.updates / self._max_updates if self._max_updates else 0
        by_time = min(self.core_seconds / self._max_seconds, 1) if self._max_seconds else 0
        return max(self.cycles / self._max_cycles, by_updates, by_time)

    @property
    def finished(self) -> bool:
        """Whether the budget is spent, or a callback has ended the run."""
        return self.progress >= 1 or self.stopped_under == self._budget

    def stop(self) -> None:
        """End the run as finished, with its budget unspent."""
        self.stopped_under = self._budget

    @property
    def counters(self) -> Counters:
        """How far the run has got."""
        student = self.arena.student
        played_steps = sum(agent.played_steps for agent in self.arena.students)
        return Counters(self.cycles, student.updates, student.trained_steps, played_steps)

    @property
    def judged_id(self) -> str | None:
        """The training id, once its environment has given a verdict of its own."""
        return self.arena.domain.env_id if self.arena.collector.has_verdicts else None

    def turn(self) -> AbstractContextManager[None]:
        """Keeps other threads' runs off torch's generator, if this run may draw from it.

        Our own networks and methods draw only when they are made, so their runs never wait.
        """
        parts: list[object] = [self.method]
        for agent in self.arena.agents.values():
            parts += [agent.learner, agent.network, *agent.learner.auxiliary.values()]
        is_ours = all(type(part).__module__.startswith("uedlab.") for part in parts)
        return nullcontext() if is_ours else torch_turn()

    def cycle(self) -> Cycle:
        """Run one cycle of the method. Returns what it did."""
        for agent in self.arena.agents.values():
            agent.stats = {}
            agent.learner.progress = self.progress
        for sampler in self.method.samplers().values():
            pool = buffer_of(sampler)
            if pool:
                pool.buffer.start_cycle(self.cycles)
        self.stopped_under = ""
        # Where native code does all the work, torch's idle threads would only spin beside it.
        threads = one_torch_thread() if self.backend.is_whole else nullcontext()
        with self.turn(), using(self.backend), threads:
            start = self._charged_until if self._has_costly_steps else core_seconds()
            cycle = self.method.cycle()
        if self._max_seconds:  # all ranks must agree on the learning rate
            self._charged_until = core_seconds()
            self.core_seconds += sum(self.arena.ranks.each(self._charged_until - start))
        self.cycles += 1
        return cycle

    def generator_states(self) -> dict[str, torch.Tensor]:
        """Of torch's generators, from which dropout and the like draw."""
        with torch_turn():
            states = {"torch_rng": torch.get_rng_state()}
        if self.arena.device.type == "cuda":
            states["cuda_rng"] = torch.cuda.get_rng_state(self.arena.device)
        return states

    def state_dict(self) -> dict[str, Any]:
        """Weights and optimisers stand where dcd's checkpoints have them."""
        agents = self.arena.agents.items()
        return {
            "agent_state_dict": {role: agent.network.state_dict() for role, agent in agents},
            "optimizer_state_dict": {
                role: agent.learner.optimizer.state_dict() for role, agent in agents
            },
            "counters": vars(self.counters),
            "judged_id": self.judged_id,
            **self.generator_states(),
            **super().state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        ranks = len(state.get("collectors_by_rank", [state]))
        if ranks != self.arena.ranks.size:
            raise UserError(f"the run was saved by {ranks} rank(s); resume it with as many.")
        for role, agent in self.arena.agents.items():
            agent.network.load_state_dict(state["agent_state_dict"][role])
            agent.learner.optimizer.load_state_dict(state["optimizer_state_dict"][role])
        with torch_turn():
            torch.set_rng_state(state["torch_rng"])
        if self.arena.device.type == "cuda" and "cuda_rng" in state:
            torch.cuda.set_rng_state(state["cuda_rng"], self.arena.device)
        super().load_state_dict(state)
