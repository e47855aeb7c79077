"""Rollouts and evaluation episodes, on scripted levels."""

import numpy as np
import pytest
from stubs import FIRST, Echo, Scripted, ScriptedEnv, script, scripted_collector
from support import close

from uedlab.algos.play_levels import play_levels
from uedlab.evaluation.trials import Trial
from uedlab.util.sections import Settings


@pytest.mark.parametrize(
    ("times_out", "settings", "target"),
    [
        (True, {"bootstrap_timelimits": True}, 2.8),
        (False, {"bootstrap_timelimits": True}, 1),
        (True, {"bootstrap_rollout_end": True}, 1),
        (True, {"handle_timelimits": True}, 1),
    ],
)
def test_time_outs_bootstrap_from_the_true_last_observation(times_out, settings, target):
    collector, agent = scripted_collector(1, num_steps=3, gamma=0.9, **settings)
    rollout = collector.collect(agent, script(1, 1, times_out, first=100, last=2)[None])
    close(rollout.targets[:, 0], [target] * 3)


@pytest.mark.parametrize(
    ("setting", "target"),
    [("handle_timelimits", 0), ("bootstrap_rollout_end", 1.8), ("carry_episodes", 1.8)],
)
def test_the_rollouts_end(setting, target):
    collector, agent = scripted_collector(1, num_steps=2, gamma=0.9, **{setting: True})
    close(collector.collect(agent, script(9, first=2)[None]).targets[-1], [target])


def test_a_users_network_is_reset_once_per_episode():
    collector, agent = scripted_collector(1, Echo(remembers=1), num_steps=7)
    rollout = collector.collect(agent, script(3)[None])
    assert rollout.values[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert [one.trace.values.tolist() for one in rollout.episodes] == [[0, 1, 2], [0, 1, 2], [0]]
    assert [one.finished for one in rollout.episodes] == [True, True, False]
    assert collector.env.env.resets == 3


def test_carried_episodes_keep_their_hidden_state_and_are_listed_once():
    collector, agent = scripted_collector(1, Echo(remembers=1), num_steps=2, carry_episodes=True)
    rollouts = [collector.collect(agent, script(3)[None]) for _ in range(3)]
    assert [rollout.values[:, 0].tolist() for rollout in rollouts] == [[0, 1], [2, 0], [1, 2]]
    assert [[one.length for one in rollout.episodes] for rollout in rollouts] == [[], [3], [3]]


def test_every_step_is_credited_to_the_level_it_was_on():
    class Numbered:
        drawn = 0

        def sample(self, count):
            self.drawn += count
            return np.stack([script(3, first=self.drawn - i) for i in range(count)])

    collector, agent = scripted_collector(2, num_steps=32)
    episodes = collector.collect(agent, Numbered()).episodes
    assert sorted(one.level[FIRST] for one in episodes) == list(range(1, 23))
    assert all((one.trace.values == one.level[FIRST]).all() for one in episodes)


@pytest.mark.parametrize("lanes", [1, 7, 64])
def test_evaluation_does_not_favour_short_episodes(lanes):
    result = Trial("scripted", Scripted("scripted", Settings())).play(Echo(), 20, lanes, seed=0)
    assert (len(result.returns), result.solved_rate) == (20, 0.5)


@pytest.mark.parametrize("lanes", [1, 2, 5])
def test_playing_levels_stops_at_either_limit(lanes):
    levels = np.stack([script(2, 1), script(4, 2), script(11, 3), script(5, 4)])
    played = play_levels(Echo(), ScriptedEnv(lanes), levels, None, episodes=3, max_steps=10)
    nan = np.nan
    np.testing.assert_equal(played.returns, [[1, 1, 1], [2, 2, nan], [nan] * 3, [4, 4, nan]])
    assert played.steps == 6 + 10 + 10 + 10


def test_the_envs_own_verdict_outranks_the_return():
    class Judging(ScriptedEnv):
        def reported_successes(self):
            return self.levels[:, FIRST]

    collector, agent = scripted_collector(3, env=Judging, num_steps=2)
    levels = np.stack([script(2, -5, first=1), script(2, 5, first=0), script(2, 5, first=np.nan)])
    assert collector.collect(agent, levels).endings.solved.tolist() == [True, False, True]
