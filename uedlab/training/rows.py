"""The columns of a log row: dcd's, in its order, then ours."""

import numpy as np

from uedlab.algos.agent import Agent
from uedlab.algos.rollout import Rollout
from uedlab.arguments import LogSettings
from uedlab.envs.domain import Domain, solve_rate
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


class RowBuilder(Stateful):
    saved = ("total_seeds", "last_new_levels", "last_teacher")

    def __init__(self, method: Method) -> None:
        self._method, self._arena = method, method.arena
        self._settings = self._arena.settings.of(LogSettings)
        self.total_seeds = 0
        # From the last cycle on new levels; a replay row may repeat them.
        self.last_new_levels: Row = {}
        self.last_teacher: Row = {}

    @property
    def placeholders(self) -> set[str]:
        """Columns of roles that this method lacks: 0 in the CSV, and not worth a plot."""
        absent = [names for role, names in ROLE_COLUMNS.items() if role not in self._arena.agents]
        kinds = (*STUDENT_LOSSES, "grad_norm", "action_complexity")
        return {c for mean, prefix in absent for c in (mean, *(f"{prefix}_{k}" for k in kinds))}

    def note(self, cycle: Cycle) -> None:
        """Call for every cycle, logged or not."""
        self.total_seeds += cycle.new_levels
        if not cycle.replayed:
            self.last_new_levels = level_stats(self._arena.domain, cycle.student_rollouts)
            self.last_teacher = self._role(TEACHER, TEACHER_LOSSES)

    def columns(self, cycle: Cycle) -> tuple[Row, Row]:
        """The columns that stand before the tests and `sps`, and those after."""
        settings, agents, student = self._settings, self._arena.agents, self._arena.student
        row, extra = self._level_columns(cycle), Row()
        if settings.log_plr_buffer_stats:
            for role, sampler in self._method.samplers().items():
                for name, value in sampler.stats().items():
                    (row if name in BUFFER_STATS else extra)[f"{role}_{name}"] = value
        row |= {
            "steps": student.played_steps,
            "total_episodes": sum(agent.episodes for agent in self._arena.students),
            "total_seeds": self.total_seeds,
            "total_student_grad_updates": student.updates,
            **self._role(STUDENT, STUDENT_LOSSES),
            **self._role(ANTAGONIST, STUDENT_LOSSES),
        }
        if settings.log_grad_norm:
            for role in ROLE_COLUMNS:
                row |= _learning_stats(role, agents.get(role), ("grad_norm",))
        if settings.log_action_complexity:
            complexities = [*map(action_complexity, cycle.student_rollouts), 0]
            row["agent_action_complexity"], row["adversary_action_complexity"] = complexities[:2]

        endings = cycle.rollout.endings
        extra["train_return"] = _mean(endings.returns[endings.finished])
        extra["train_solved_rate"] = solve_rate(endings.outcomes[endings.finished])
        extra["train_episode_length"] = _mean(endings.lengths[endings.finished])
        for count in (10, 100):
            last = np.array(student.recent[-count:])
            extra[f"return_mean_{count}"] = _mean(last)
            extra[f"return_std_{count}"] = float(last.std()) if len(last) else None
        if (actions := cycle.rollout.actions).dtype.kind == "i":
            greedy = student.network.distribution.mode(
                cycle.rollout.logits.reshape(-1, student.network.policy_size)
            )
            extra["non_greedy_share"] = float((greedy.reshape(actions.shape) != actions).mean())
        for role, agent in agents.items():
            own = sorted(agent.stats.keys() - {*STUDENT_LOSSES, *_DIAGNOSTICS, "grad_norm"})
            extra |= _learning_stats(role, agent, (*_DIAGNOSTICS, *own))
        return row, extra | self._arena.collector.env.stats() | cycle.stats

    def _level_columns(self, cycle: Cycle) -> Row:
        new, replayed, teacher = self.last_new_levels, {}, self.last_teacher
        if cycle.replayed and self._settings.log_replay_complexity:
            new, replayed = {}, level_stats(self._arena.domain, cycle.student_rollouts)
            teacher = self._role(TEACHER, TEACHER_LOSSES)
        row: Row = {}
        for name in new or replayed:
            row[f"plr_{name}"], row[name] = replayed.get(name), new.get(name)
        return row | teacher

    def _role(self, role: str, losses: tuple[str, ...]) -> Row:
        agent = self._arena.agents.get(role)
        recent = np.array(agent.recent if agent else [0])
        mean_return = _mean(recent if role == TEACHER else recent[-10:]) if agent else 0
        return {ROLE_COLUMNS[role][0]: mean_return, **_learning_stats(role, agent, losses)}


def _learning_stats(role: str, agent: Agent | None, names: tuple[str, ...]) -> Row:
    """0 for an absent role; empty for an agent that did not learn in this cycle."""
    prefix = ROLE_COLUMNS[role][1] if role in ROLE_COLUMNS else role
    return {f"{prefix}_{name}": agent.stats.get(name) if agent else 0 for name in names}


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def level_stats(domain: Domain, rollouts: list[Rollout]) -> Row:
    """Means over the distinct levels played, and over those that any student solved."""
    levels, solved_keys = {}, set()
    for rollout in rollouts:
        for level, solved in zip(rollout.endings.levels, rollout.endings.solved, strict=True):
            levels[key := domain.key(level)] = level
            if solved:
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
    phrases, phrase = set(), ""
    for character in text:
        phrase += character
        if phrase not in phrases:
            phrases.add(phrase)
            phrase = ""
    return len(phrases)
