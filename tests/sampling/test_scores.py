from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stubs import Scripted
from support import MINI, cases, close, episode, maze

from uedlab import Episode, Evidence, ReplaySampler, Trace, make_domain
from uedlab.samplers.scores import negative_advantages, scores
from uedlab.samplers.scoring import level_scores
from uedlab.sampling.ledger import History
from uedlab.util.sections import Settings

LEVEL = np.array([1])


def sampler_for(strategy, dense=False, **settings):
    domain = Scripted("scripted", Settings({"level_replay_strategy": strategy, **settings}))
    domain.dense_rewards = dense
    return ReplaySampler(domain, np.random.default_rng(0))


def score_after(sampler, *episodes):
    sampler.propose(episodes[0].level[None])
    sampler.observe(episodes)
    return sampler.buffer.score_of(sampler.history(episodes[0].level).id)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("uniform", 1),
        ("gae", -0.05),
        ("signed_value_loss", -0.05),
        ("value_l1", 0.35),
        ("positive_value_loss", 0.15),
        ("grounded_signed_value_loss", -0.05),
        ("grounded_positive_value_loss", 0.15),
        ("one_step_td_error", 0.55),
        ("least_confidence", 0.35),
        ("min_margin", 0.7),
        ("policy_entropy", (1 + 0.721928) / 2),
    ],
)
def test_by_hand(strategy, expected):
    played = episode(LEVEL, [0, 0.5], [0.2, 0.9])
    played.trace.logits = np.log([[0.5, 0.5], [0.2, 0.8]])
    close(score_after(sampler_for(strategy), played), expected)


def test_a_masked_action_adds_no_entropy():
    played = episode(LEVEL, [0], [0.2])
    played.trace.logits = np.array([[0, -np.inf, 0]], np.float32)
    close(score_after(sampler_for("policy_entropy"), played), np.log(2) / np.log(3))


def test_dense_rewards_ground_the_first_value_only():
    sampler = sampler_for("grounded_signed_value_loss", dense=True)
    close(score_after(sampler, episode(LEVEL, [0, 0.5], [0.2, 0.9])), 0.3)


def test_tscl_is_the_slope_of_returns():
    sampler = sampler_for("tscl_window")
    assert score_after(sampler, episode(LEVEL, [1], [0])) == 0
    sampler.sample(4)
    sampler.observe([episode(LEVEL, [0], [0])])
    close(sampler.buffer.scores[0], 0.25)


@pytest.mark.parametrize("strategy", ["grounded_signed_value_loss", "maxmc"])
@pytest.mark.parametrize(("returns", "best"), [([0.9, 0.2, 0.1], 0.9), ([-80, -50], -50)])
def test_the_best_return_is_kept(strategy, returns, best):
    sampler = sampler_for(strategy)
    for total in returns:
        score_after(sampler, episode(LEVEL, [total], [0]))
    close(sampler.history(LEVEL).best_return, best)


def recorded_episodes(case):
    arrays = {name: np.array(case[name]) for name in ("rewards", "values", "returns", "logits")}
    for span in case["episodes"]:
        rewards, values, targets, logits = (
            array[span["start"] : span["stop"], span["lane"]] for array in arrays.values()
        )
        trace = Trace(rewards, values, targets, case["gamma"], logits)
        yield Episode(np.array([span["level"]]), 0, len(values), False, span["end"] != 3, trace)


def test_reference(monkeypatch):
    told = []

    def overheard(*arguments, **keywords):
        for level_id, mean_and_peak in level_scores(*arguments, **keywords):
            told.append(mean_and_peak)
            yield level_id, mean_and_peak

    monkeypatch.setattr("uedlab.samplers.replay.level_scores", overheard)
    for case in cases("level_scores"):
        for run in (run for run in case["runs"] if "defect" not in run):
            sampler = sampler_for(
                run["strategy"],
                case["dense"],
                level_replay_alpha=run["alpha"],
                level_replay_max_score_coef=run["max_score_coef"],
                handle_timelimits=run["skip_cut_off"],
            )
            buffer, levels = sampler.buffer, np.arange(1, len(run["level_scores"]) + 1)[:, None]
            sampler.propose(levels)
            for level, prior, best in zip(
                levels,
                case.get("prior_scores", []),
                case.get("prior_best_returns", []),
                strict=False,
            ):
                buffer.take_score(sampler.history(level).id, prior)
                sampler.history(level).best_return = best
            told.clear()
            sampler.observe(list(recorded_episodes(case)))
            close(told, np.transpose([run["episode_mean"], run["episode_max"]]))
            close(
                [buffer.score_of(sampler.history(level).id) for level in levels],
                run["level_scores"],
            )
            if "best_returns" in run:
                close([sampler.history(level).best_return for level in levels], run["best_returns"])
        for strategy, expected in case["corrected"].items():
            seen = (Evidence(one, one.trace, History(0), None) for one in recorded_episodes(case))
            steps = list(map(scores[strategy], seen))
            close([part.mean() for part in steps], expected["episode_mean"])
            close([part.max() for part in steps], expected["episode_max"])


def test_maxmc():
    sampler = sampler_for("maxmc")
    unfinished = episode(LEVEL, [5], [0], finished=False)
    assert score_after(sampler, unfinished) is None
    # The later 0.9 counts for the earlier episode too, and the copy in lane 1 does not.
    copy = episode(LEVEL, [2], [0], lane=1)
    first = score_after(sampler, episode(LEVEL, [0], [0.1]), episode(LEVEL, [0.9], [0.5]), copy)
    close(first, (0.8 + 0.4) / 2)
    close(score_after(sampler, episode(LEVEL, [0, 0.5], [0.2, 0.4]), unfinished), 0.6)
    close(score_after(sampler, unfinished), 0.6)
    close(sampler.history(LEVEL).best_return, 0.9)


def test_mna():
    solved = episode(LEVEL, [0, 0, 1], [0.5, 0.8, 0.4], gae_lambda=0.5)
    close(negative_advantages(solved.trace.td_errors, 1, 0.5), [0.1, 0.2, 0])
    close(score_after(sampler_for("mna"), solved), 0.3)
    assert score_after(sampler_for("mna"), episode(LEVEL, [0, 0], [0.5, 0.8])) == 0
    tail = episode(LEVEL, [0], [0.7], finished=False)
    tail.trace = replace(tail.trace, cut_off_value=0.5)
    close(score_after(sampler_for("mna"), solved, tail), 0.3 + 0.2)


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=8), st.floats(0.5, 1), st.floats(0, 1))
def test_mna_is_the_drop_from_the_best_n_step_return(errors, gamma, lam):
    expected = []
    for t in range(len(errors)):
        gains = np.cumsum([0, *(gamma**n * error for n, error in enumerate(errors[t:]))])
        drops = (np.maximum.accumulate(gains) - gains)[1:]
        shares = [*((1 - lam) * lam**n for n in range(len(drops) - 1)), lam ** (len(drops) - 1)]
        expected.append(drops @ shares)
    close(negative_advantages(np.array(errors), gamma, lam), expected)


@pytest.mark.parametrize(("strategy", "gamma"), [("exact_regret", 1), ("discounted_regret", 0.5)])
def test_exact_regret(strategy, gamma):
    domain = make_domain(MINI, {"level_replay_strategy": strategy})
    env = domain.make_env(1)

    def regret(level, actions):
        env.reset(np.array([0]), level[None])
        rewards = [env.step(np.array([action])).rewards[0] for action in actions]
        played = episode(level, rewards, np.zeros(len(rewards)), gamma=0.5)
        return score_after(ReplaySampler(domain, np.random.default_rng(0)), played)

    bend = maze("####", "#>.#", "##G#", "####")
    assert regret(bend, [2, 1, 2]) == 0
    close(regret(bend, [6, 2, 1, 2]), gamma**2 * 0.946 - gamma**3 * 0.928)
    assert regret(maze("#####", "#>#G#", "#####"), [2] * 50) == 0
