import numpy as np
from stubs import ScriptedEnv, script
from support import cases, close

from uedlab import Step
from uedlab.envs.wrappers import (
    ClipRewards,
    FrameStack,
    Monitor,
    NormalizeReturns,
    ScaleRewards,
    StallLimit,
    TimeLimit,
)

BOTH, ACTIONS = np.arange(2), np.zeros(2, int)


def test_monitor_keeps_true_returns_inside_clipping():
    monitor = Monitor(ScriptedEnv(2))
    env = ClipRewards(monitor, 1.5)
    env.reset(BOTH, np.stack([script(1, -4), script(3, 2)]))
    assert [env.step(ACTIONS).rewards.tolist() for _ in range(3)] == [[-1.5, 0], [0, 0], [0, 1.5]]
    assert (monitor.returns.tolist(), monitor.lengths.tolist()) == ([-4, 2], [1, 3])


def test_rewards_are_scaled_by_the_largest_so_far():
    env = ScaleRewards(ScriptedEnv(2))
    env.reset(BOTH, np.stack([script(1, -4), script(3, 2)]))
    assert [env.step(ACTIONS).rewards.tolist() for _ in range(3)] == [[-1, 0], [0, 0], [0, 0.5]]


def test_time_limit_truncates_once_and_yields_to_termination():
    env = TimeLimit(ScriptedEnv(2), 2)
    env.reset(BOTH, np.stack([script(2), script(3)]))
    _, second, third = (env.step(ACTIONS) for _ in range(3))
    assert (second.terminated.tolist(), second.truncated.tolist()) == ([1, 0], [0, 1])
    assert not (third.done.any() or third.rewards.any())


def test_stall_limit_counts_from_the_latest_high_of_the_return():
    class PaysItsActions(ScriptedEnv):
        def step(self, actions):
            return super().step(actions)._replace(rewards=actions)

    env = StallLimit(PaysItsActions(2), 3)
    # The returns are 2, 0, 1, 2, 11 in one lane, and 2, 0, 3, 3, 3, 3 in the other.
    rewards = np.array([[2, 2], [-2, -2], [1, 3], [1, 0], [9, 0], [0, 0], [-5, -5]], float)
    for _ in range(2):
        env.reset(BOTH, np.stack([script(99)] * 2))
        steps = [*map(env.step, rewards)]
        assert np.argwhere([step.truncated for step in steps]).tolist() == [[3, 0], [5, 1]]
        assert sum(step.rewards for step in steps).tolist() == [2, 3]


def test_frame_stack_shows_nothing_of_the_episode_before():
    env = FrameStack(ScriptedEnv(2), 3, "seen")
    env.reset(BOTH, np.stack([script(1, first=1, last=2), script(9, first=5)]))
    assert env.step(ACTIONS).observations["seen"].tolist() == [[1, 1, 2], [5, 5, 5]]
    assert env.reset(BOTH[:1], script(9, first=7)[None])["seen"].tolist() == [[7, 7, 7]]
    assert env.observation_space["seen"].shape == (3,)


def test_return_normalisation_by_hand():
    env = NormalizeReturns(ScriptedEnv(2))
    env.reset(BOTH, np.stack([script(1, 2), script(1, 6)]))
    close(env.step(ACTIONS).rewards, [1, 3], rtol=1e-3)  # the deviation of 2 and 6 is 2


def test_return_normalisation_reference():
    for case in cases("return_normalization"):
        inner = ScriptedEnv(len(case["rollouts"][0]["rewards"][0]))
        env, lanes = (
            NormalizeReturns(inner, case["gamma"], case["clip"]),
            np.arange(inner.num_lanes),
        )
        inner.step = lambda rewards: Step({}, rewards, None, None)
        for rollout in case["rollouts"]:
            done = [np.ones(len(lanes), bool), *np.array(rollout["done"], bool)]
            for t, rewards in enumerate(rollout["rewards"]):
                env.reset(lanes[done[t]], np.zeros((done[t].sum(), 5)))
                close(env.step(np.array(rewards)).rewards, rollout["normalized"][t])
            moments = env.moments.state_dict()
            close(list(moments.values()), [rollout[name] for name in moments])
