"""Replay methods whose episodes run on from one rollout into the next."""

import numpy as np
import pytest
from stubs import FIRST, Echo, script, scripted_collector
from support import close, plain, trained

import uedlab
from uedlab.samplers.base import Draw

CARRIED = {"carry_episodes": True, "num_steps": 8, "level_replay_strategy": "value_l1"}


@pytest.mark.parametrize("times_out", [False, True])
def test_a_trace_is_the_same_however_rollouts_cut_the_episode(times_out):
    def first_trace(steps, carry):
        settings = {"gamma": 0.9, "gae_lambda": 0.5, "bootstrap_timelimits": True}
        collector, agent = scripted_collector(
            1, Echo(remembers=1), num_steps=steps, carry_episodes=carry, **settings
        )
        collector.keeps_observations = True
        level = script(7, 3, times_out, first=2, last=5)[None]
        episodes = [one for _ in range(4) for one in collector.collect(agent, level).episodes]
        return episodes[0].trace

    whole, pieced = first_trace(9, False), first_trace(2, True)
    assert whole.observations["seen"].ravel().tolist() == [2] * 7 + [5]
    for name in (
        "rewards",
        "values",
        "targets",
        "actions",
        "logits",
        "observations",
        "final_value",
    ):
        assert plain(getattr(pieced, name)) == plain(getattr(whole, name))


def test_an_episode_keeps_the_level_and_id_that_it_began_with():
    collector, agent = scripted_collector(1, num_steps=2, carry_episodes=True)
    draws = [Draw(script(3, first=k)[None], np.array([10 * k])) for k in (1, 2, 3)]
    episodes = [one for draw in draws for one in collector.collect(agent, draw).episodes]
    assert [(one.level[FIRST], one.level_id) for one in episodes] == [(1, 10), (2, 20)]
    close(episodes[0].trace.values, [1, 1, 1])


@pytest.mark.parametrize("method", ["robust_plr", "accel", "parallel_accel"])
def test_new_levels_are_scored_but_only_replays_are_learned_from(method):
    trainer = trained(method, **CARRIED, level_replay_seed_buffer_size=999, level_replay_rho=0.004)
    replay, student, held, longest = trainer.method.replay, trainer.arena.student, set(), 0
    for _ in range(80):
        updates, cycle = student.updates, trainer.cycle()
        assert student.updates == updates + cycle.replayed
        if cycle.replayed:
            assert set(cycle.rollout.endings.ids.tolist()) <= held
            longest = max([longest, *cycle.rollout.endings.lengths])
        held = set(replay.buffer.ids[: len(replay.buffer)].tolist())
    assert longest > 8
    assert len(held) > 8
    assert any(one.depth for one in replay.stored()) == ("accel" in method)
    assert len(replay.buffer.ledger.candidates) <= 2 * 3 * 4


def test_both_sets_of_lanes_scale_rewards_alike():
    lanes = trained("plr", 20, **CARRIED, normalize_returns=True).arena.collectors
    assert lanes["main"].normalizer.moments is lanes["trials"].normalizer.moments


@pytest.mark.parametrize(
    "flags", [{"method": "repaired"}, {"method": "plr", "level_replay_strategy": "mna"}]
)
def test_what_needs_whole_rollouts_refuses(flags):
    with pytest.raises(uedlab.UserError, match="--carry_episodes"):
        trained(**flags, carry_episodes=True)


@pytest.mark.parametrize("method", ["plr", "accel"])
def test_it_learns_with_rollouts_shorter_than_its_episodes(method):
    flags = {"num_envs": 32, "num_steps": 8, "carry_episodes": True, "num_threads": 1}
    run = uedlab.train(
        method=method,
        env_name="MultiGrid-MiniGoalLastAdversarial-v0",
        num_env_steps=60_000,
        num_mini_batch=2,
        recurrent_hidden_size=32,
        level_replay_seed_buffer_size=200,
        test_interval=0,
        **flags,
    )
    assert uedlab.evaluate(run, run.settings["env_name"], num_episodes=200).mean_return > 0.6
