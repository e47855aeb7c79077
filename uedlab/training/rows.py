"""The columns of a log row: dcd's, in its order, then ours."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from uedlab.algos.agent import Agent
from uedlab.algos.rollout import Rollout
from uedlab.arguments import LogSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.methods.base import ANTAGONIST, STUDENT, TEACHER, Cycle, Method
from uedlab.runs.logs import Row
from uedlab.util.state import Stateful

# By role: the column of its mean return, and the prefix of its other columns.
ROLE_COLUMNS = {
    STUDENT: ("mean_agent_return", "agent"),
    ANTAGONIST: ("mean_adversary_agent_return", "adversary"),
    TEACHER: ("mean_env_return", "adversary_env"),
}
STUDENT_LOSSES = ("value_loss", "pg_loss", "dist_entropy")
TEACHER_LOSSES = ("pg_loss", "value_loss", "dist_entropy")
BUFFER_STATS = ("plr_passable_mass", "plr_max_score", "plr_weighted_num_edits")
_DIAGNOSTICS = ("approx_kl", "clip_fraction", "explained_variance", "lr")
_NO_EPISODES = dict.fromkeys(("episodes", "returns", "lengths", "judged", "wins"), 0.0)


class _Played(NamedTuple):
    """What `level_stats` reads of a rollout. Keeping all of one would keep its observations."""

    levels: Levels
    solved: np.ndarray
    first_levels: Levels

    @classmethod
    def of(cls, cycle: Cycle) -> list["_Played"]:
        return [
            cls(rollout.endings.levels, rollout.endings.solved, rollout.first_levels)
            for rollout in cycle.student_rollouts
        ]


class RowBuilder(Stateful):
    """Call `note` for every cycle, and `columns` for those that are logged.

    Attributes:
        total_seeds: How many new levels have been played.
        last_teacher: The teacher's columns in the last cycle on new levels.
        totals: Sums over the episodes that have finished since the last row. One cycle's would
            mislead: lanes start together, so most cycles see the wins and none of the time-outs.
    """

    saved = ("total_seeds", "last_new_levels", "last_teacher", "totals")

    def __init__(self, method: Method) -> None:
        self._method = method
        self._arena = method.arena
        self._settings = self._arena.settings.of(LogSettings)
        self.total_seeds = 0
        self.last_teacher: Row = {}
        self.totals = dict(_NO_EPISODES)
        self._last_new_levels: Row = {}
        # Measuring levels is slow and most cycles are not logged, so these wait to be asked for.
        self._unmeasured: list[_Played] = []

    @property
    def last_new_levels(self) -> Row:
        """The level columns of the last cycle on new levels. A replay's row may repeat them."""
        if self._unmeasured:
            self.last_new_levels = level_stats(self._arena.domain, self._unmeasured)
        return self._last_new_levels

    @last_new_levels.setter
    def last_new_levels(self, columns: Row) -> None:
        self._last_new_levels = columns
        self._unmeasured = []

    @property
    def placeholders(self) -> set[str]:
        """Columns of roles that this method lacks: 0 in the CSV, and not worth a plot."""
        kinds = (*STUDENT_LOSSES, "grad_norm", "action_complexity")
        columns = set()
        for role, (mean_return, prefix) in ROLE_COLUMNS.items():
            if role not in self._arena.agents:
                columns |= {mean_return, *(f"{prefix}_{kind}" for kind in kinds)}
        return columns

    def note(self, cycle: Cycle) -> None:
        """Take in a cycle, logged or not."""
        self.total_seeds += cycle.new_levels
        endings = cycle.rollout.endings
        outcomes = endings.outcomes[endings.finished]
        self.totals["episodes"] += len(outcomes)
        self.totals["returns"] += float(endings.returns[endings.finished].sum())
        self.totals["lengths"] += float(endings.lengths[endings.finished].sum())
        self.totals["judged"] += int(np.count_nonzero(~np.isnan(outcomes)))
        self.totals["wins"] += int(np.count_nonzero(outcomes == 1))
        if not cycle.replayed:
            self._unmeasured = _Played.of(cycle)
            self.last_teacher = self._role(TEACHER, TEACHER_LOSSES)

    def start_row(self) -> None:
        """Call it after a row that stays in the logs."""
        self.totals = dict(_NO_EPISODES)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({"totals": dict(_NO_EPISODES), **state})

    def columns(self, cycle: Cycle) -> tuple[Row, Row]:
        """The columns that stand before the tests and `sps`, which are dcd's, and those after."""
        before = self._level_columns(cycle)
        after = Row()
        if self._settings.log_plr_buffer_stats:
            for role, sampler in self._method.samplers().items():
                for name, value in sampler.stats().items():
                    row = before if name in BUFFER_STATS else after
                    row[f"{role}_{name}"] = value
        before |= self._agent_columns(cycle)
        after |= self._episode_columns(cycle.rollout)
        for role, agent in self._arena.agents.items():
            others = sorted(agent.stats.keys() - {*STUDENT_LOSSES, *_DIAGNOSTICS, "grad_norm"})
            after |= _learning_stats(role, agent, (*_DIAGNOSTICS, *others))
        return before, after | self._arena.collector.env.stats() | cycle.stats

    def _level_columns(self, cycle: Cycle) -> Row:
        """Each measure of levels has one column for new ones, and one for replays."""
        if cycle.replayed and self._settings.log_replay_complexity:
            new = Row()
            replayed = level_stats(self._arena.domain, _Played.of(cycle))
            teacher = self._role(TEACHER, TEACHER_LOSSES)
        else:
            new = self.last_new_levels
            replayed = Row()
            teacher = self.last_teacher
        row = Row()
        for name in new or replayed:
            row[f"plr_{name}"] = replayed.get(name)
            row[name] = new.get(name)
        return row | teacher

    def _agent_columns(self, cycle: Cycle) -> Row:
        student = self._arena.student
        row: Row = {
            "steps": student.played_steps,
            "total_episodes": sum(agent.episodes for agent in self._arena.students),
            "total_seeds": self.total_seeds,
            "total_student_grad_updates": student.updates,
            **self._role(STUDENT, STUDENT_LOSSES),
            **self._role(ANTAGONIST, STUDENT_LOSSES),
        }
        if self._settings.log_grad_norm:
            for role in ROLE_COLUMNS:
                row |= _learning_stats(role, self._arena.agents.get(role), ("grad_norm",))
        if self._settings.log_action_complexity:
            rival = cycle.antagonist_rollout
            row["agent_action_complexity"] = action_complexity(cycle.rollout)
            row["adversary_action_complexity"] = action_complexity(rival) if rival else 0
        return row

    def _episode_columns(self, rollout: Rollout) -> Row:
        student = self._arena.student
        totals = self.totals
        episodes = totals["episodes"]
        row: Row = {
            "train_return": totals["returns"] / episodes if episodes else None,
            # Some envs speak only when they succeed, so beside a verdict, no verdict is a failure.
            "train_solved_rate": totals["wins"] / episodes if totals["judged"] else None,
            "train_episode_length": totals["lengths"] / episodes if episodes else None,
        }
        for count in (10, 100):
            returns = np.array(student.recent[-count:])
            row[f"return_mean_{count}"] = _mean(returns)
            row[f"return_std_{count}"] = float(returns.std()) if len(returns) else None
        if rollout.actions.dtype.kind == "i":
            logits = rollout.logits.reshape(-1, student.network.policy_size)
            greedy = student.network.distribution.mode(logits).reshape(rollout.actions.shape)
            row["non_greedy_share"] = float((greedy != rollout.actions).mean())
        return row

    def _role(self, role: str, losses: tuple[str, ...]) -> Row:
        """An agent's mean return and losses, which are 0 if the method has no such role."""
        agent = self._arena.agents.get(role)
        mean_return: float | None = 0
        if agent:
            mean_return = _mean(np.array(agent.recent if role == TEACHER else agent.recent[-10:]))
        return {ROLE_COLUMNS[role][0]: mean_return, **_learning_stats(role, agent, losses)}


def _learning_stats(role: str, agent: Agent | None, names: tuple[str, ...]) -> Row:
    """0 for an absent role; empty for an agent that did not learn in this cycle."""
    prefix = ROLE_COLUMNS[role][1] if role in ROLE_COLUMNS else role
    return {f"{prefix}_{name}": agent.stats.get(name) if agent else 0 for name in names}


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def level_stats(domain: Domain, rollouts: Sequence[_Played]) -> Row:
    """Means over the distinct levels played, and over those that any student solved."""
    levels = {}
    solved_keys = set()
    for rollout in rollouts:
        for level, is_solved in zip(rollout.levels, rollout.solved.tolist(), strict=True):
            key = domain.key(level)
            levels[key] = level
            if is_solved:
                solved_keys.add(key)
    # A short rollout that carries its episodes may finish none.
    played = np.array(list(levels.values())) if levels else rollouts[0].first_levels
    metrics = domain.metrics(played)
    solved = np.flatnonzero([key in solved_keys for key in levels])
    row = {name: _mean(values) for name, values in metrics.items()}
    for column, name in domain.solved_metrics.items():
        row[column] = _mean(metrics[name][solved]) or 0
    return row


def action_complexity(rollout: Rollout) -> float | None:
    """The mean Lempel-Ziv complexity of each episode's space-joined actions."""
    counts = []
    for episode in rollout.episodes:
        first = max(episode.last_step + 1 - episode.length, 0)
        actions = rollout.actions[first : episode.last_step + 1, episode.lane]
        counts.append(lempel_ziv(" ".join(map(str, actions.tolist()))))
    return _mean(np.array(counts))


def lempel_ziv(text: str) -> int:
    """How many phrases `text` splits into, each the shortest one not seen before."""
    phrases = set()
    phrase = ""
    for character in text:
        phrase += character
        if phrase not in phrases:
            phrases.add(phrase)
            phrase = ""
    return len(phrases)
