"""What each method does in a cycle."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import MINI, close, episode, trained, weights

from uedlab import Episode, make_domain
from uedlab.arguments import LevelSettings
from uedlab.methods.accel import ease, lowest
from uedlab.methods.sfl import success_rates
from uedlab.samplers.base import LevelMaker
from uedlab.sampling.outcomes import learnability


def held(sampler):
    return np.array([one.level for one in sampler.stored()])


@pytest.mark.parametrize(("method", "learns_from_new"), [("plr", True), ("robust_plr", False)])
def test_robust_plr_learns_from_replay_only(method, learns_from_new):
    trainer, seen = trained(method, level_replay_prob=0.5, level_replay_strategy="value_l1"), set()
    replay = trainer.method.replay
    for _ in range(10):
        before, cycle = weights(trainer.arena.student), trainer.cycle()
        seen.add((cycle.replayed, not torch.equal(before, weights(trainer.arena.student))))
        if cycle.replayed:
            assert all(
                replay.history(level).entered is not None for level in cycle.rollout.endings.levels
            )
    assert seen == {(True, True), (False, learns_from_new)}


def test_accel_counts_its_edit_rollouts_and_stores_children():
    trainer = trained("accel", 10, level_editor_prob=1, level_replay_strategy="uniform")
    counters = trainer.counters
    assert counters.total_env_steps == 96 * (10 + counters.student_grad_updates)
    assert counters.trained_steps == 96 * counters.student_grad_updates
    assert max(len(history.ancestors) for history in trainer.method.replay.histories) >= 2


def test_accel_picks_the_four_lowest_and_ranks_small_batches_the_same_way():
    assert sorted(lowest(np.array([5, 6, 1, 7, 8, 2, 0, 3]))) == [2, 5, 6, 7]
    assert lowest(np.array([2, 1])).tolist() == [1]


def test_ease_is_per_level():
    episodes = [episode([1], [1], [0.8]), episode([2], [0], [3]), episode([1], [0], [0.4], lane=1)]
    close(ease(np.array([[2], [1]]), episodes, np.ndarray.tobytes), [0 - 1, 0.5 - 0.3])


@pytest.mark.parametrize(("method", "groups"), [("parallel_plr", 2), ("parallel_accel", 3)])
def test_parallel_methods_learn_from_the_replayed_lanes_alone(method, groups):
    def after_tampering(lanes):
        trainer = trained(method, 1, level_replay_strategy="value_l1")
        assert (trainer.counters.trained_steps, trainer.counters.total_env_steps) == (
            0,
            groups * 96,
        )
        play = trainer.method.play

        def tampered(agent, levels):
            rollout = play(agent, levels)
            return replace(rollout, rewards=rollout.rewards + np.isin(range(4 * groups), lanes))

        trainer.method.play = tampered
        assert trainer.cycle().replayed
        return weights(trainer.arena.student)

    assert torch.equal(after_tampering([]), after_tampering([0, 1, 2, 3, 8, 9, 10, 11]))
    assert not torch.equal(after_tampering([]), after_tampering([4]))


def test_learnability_by_hand():
    rates = np.array([0, 0.5, 0.9, 1])
    close(learnability(rates) - 0.001 * rates, [0, 0.25, 0.09, 0])
    assert learnability(0.8) > learnability(0.2)


def test_sfl_rates_ignore_unfinished_episodes():
    returns = np.array([[1, 0, np.nan], [np.nan] * 3, [1, 1, 1]])
    assert success_rates(make_domain(MINI), returns, returns * np.nan).tolist() == [0.5, 0, 1]


def test_sfl_keeps_the_most_learnable_and_mixes_them_in():
    method = trained("sfl", sfl_keep=2, sfl_buffer_share=0.75).method
    levels, shortlist = method.arena.maker.sample(4), method.shortlist
    method.choose(levels, learnability(np.array([0.2, 1, 0.5, 0.8])), np.ones((4, 2), int))
    np.testing.assert_equal(held(shortlist), levels[[2, 3]])
    drawn = shortlist.sample(8)
    assert (drawn[:, None] == held(shortlist)).all(axis=(2, 3)).sum() == 6


@pytest.mark.parametrize(("ties", "sorted_by_return"), [("lowest_return", True), ("random", False)])
def test_sfl_breaks_ties_as_asked(ties, sorted_by_return, monkeypatch):
    method = trained("sfl", sfl_ties=ties, sfl_num_episodes=2).method
    levels, returns = method.arena.maker.sample(9), np.linspace(0.9, 0.5, 9)[:, None].repeat(2, 1)
    returns[0, 1] = 0  # the only learnable level
    returns[1, 1] = np.nan  # an unfinished episode does not lower the mean
    played = SimpleNamespace(returns=returns, reported=returns * np.nan, steps=1)
    monkeypatch.setattr(method.arena.maker, "sample", lambda count: levels)
    monkeypatch.setattr("uedlab.algos.play_levels.play_levels", lambda *_: played)
    method.search()
    kept = held(method.shortlist)
    np.testing.assert_equal(kept[0], levels[0])
    assert np.array_equal(kept[1:], levels[[8, 7]]) == sorted_by_return


def test_sfl_trains_and_warns_when_nothing_is_solved(capsys):
    flags = {"env_name": "MultiGrid-Labyrinth-v0", "sfl_num_steps": 5}
    trainer = trained("sfl", 4, **flags)
    assert "no candidate level was solved" in capsys.readouterr().err
    assert trainer.counters.total_env_steps == 4 * 96 + 2 * 9 * 5
    assert trainer.counters.student_grad_updates == 4


def learnability_method(**flags):
    own = {"level_replay_seed_buffer_size": 2, "num_edits": 9, "learnability_hard_steps": 80}
    method = trained("learnability", **own, **flags).method
    return method, method.arena.maker.sample(4)


def test_learnability_stores_hard_levels_and_weighs_them():
    method, (easy, slow, failed, later) = learnability_method(learnability_decay=0.5)
    results = [(easy, 80, True), (slow, 81, True), (failed, 9, False), (failed, 9, True)]
    method.replay.observe([Episode(level, won, length, won) for level, length, won in results])
    np.testing.assert_equal(held(method.replay), [slow, failed])
    close(method.replay.buffer.scores, learnability(np.array([1.5 / 2, 1.5 / 2.5])) ** 2)
    method.replay.observe([Episode(later, 0, 9, False)])
    np.testing.assert_equal(held(method.replay), [later, failed])


def test_learnability_replays_its_share_and_warns_when_hopeless(capsys):
    method, levels = learnability_method()
    method.replay.buffer.propose([*levels])
    method.replay.observe([Episode(level, 0, 50, False) for level in levels])
    assert "no level has been solved" in capsys.readouterr().err
    replayed = np.isin(method.replay.sample_with_ids(3000).ids, method.replay.buffer.ids)
    assert np.mean(replayed) == pytest.approx(0.6, abs=0.03)


def test_solvable_only_holds_for_fresh_levels_and_children():
    domain = make_domain(MINI)
    maker = LevelMaker(domain, np.random.default_rng(0), LevelSettings(solvable_only=True))
    assert domain.solvable(maker.mutate(maker.sample(300), 10)).all()
    assert domain.solvable(maker.sample(300)).all()
