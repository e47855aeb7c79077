import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from stable_baselines3 import DQN, PPO
from stable_baselines3.common import vec_env

import uedlab
from uedlab import Curriculum, CurriculumWrapper, UserError

LANES = 3
NEXT, SAME, DISABLED = AutoresetMode


class Echo(gymnasium.Env):
    """Shows its id and its age. Id k lasts k % 4 + 1 steps, each of which pays k."""

    observation_space = gymnasium.spaces.Box(-1, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, last_info=lambda _: {}):
        self.last_info = last_info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.id, self.age = (options or {}).get("task", -1 if seed is None else seed), 0
        info = {"started": {"on": self.id}, "seed": -1 if seed is None else seed}
        info |= {"extra": options["extra"]} if "extra" in (options or {}) else {}
        return np.array([self.id, 0.0]), info | ({"bare": True} if self.id == -1 else {})

    def step(self, action):
        self.age += 1
        done, odd = self.age == length(self.id), self.id % 2 == 1
        info = {"age": self.age} | (self.last_info(self.id) if done else {})
        return np.array([self.id, self.age], float), self.id, done and odd, done and not odd, info


class Listening(Curriculum):
    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, seed=0, **keywords)
        self.drawn, self.heard = [], []

    def sample(self, count):
        self.drawn += (ids := super().sample(count)).tolist()
        return ids

    def update(self, ids, outcomes=None, *, scores=None):
        super().update(ids, outcomes, scores=scores)
        self.heard += zip(map(int, ids), outcomes if scores is None else scores, strict=True)


def length(task):
    return task % 4 + 1


def wrap(kind, mode=SAME, make=Echo, curriculum=None, **keywords):
    curriculum, makers = curriculum or Listening(20), [make] * LANES
    if kind == "dummy":
        return uedlab.CurriculumVecEnv(vec_env.DummyVecEnv(makers), curriculum, **keywords)
    if kind == "subproc":
        venv = vec_env.VecMonitor(vec_env.SubprocVecEnv(makers, "fork"))
        return uedlab.CurriculumVecEnv(venv, curriculum, **keywords)
    if kind == "sync":
        envs = SyncVectorEnv(makers, autoreset_mode=mode)
    else:
        envs = AsyncVectorEnv(makers, shared_memory=kind == "async", autoreset_mode=mode)
    return CurriculumWrapper(envs, curriculum, **keywords)


def start(envs):
    return envs.reset()[0] if isinstance(envs, CurriculumWrapper) else envs.reset()


def step(envs, mode=SAME):
    """The observations to act on, and the step's rewards, dones and ids."""
    if not isinstance(envs, CurriculumWrapper):
        observations, rewards, dones, infos = envs.step(np.zeros(LANES, int))
        return observations, rewards, dones, np.array([info["curriculum_id"] for info in infos])
    observations, rewards, terminated, truncated, info = envs.step(np.zeros(LANES, int))
    if (dones := terminated | truncated).any() and mode == DISABLED:
        observations, _ = envs.reset(options={"reset_mask": dones})
    return observations, rewards, dones, info["curriculum_id"]


def run(envs, mode=SAME, steps=12):
    start(envs)
    for _ in range(steps):
        step(envs, mode)
    return envs.curriculum.heard


GYMNASIUM = [(kind, mode) for kind in ("sync", "async", "piped") for mode in AutoresetMode]
every_env = pytest.mark.parametrize(
    ("kind", "mode"), [*GYMNASIUM, ("dummy", SAME), ("subproc", SAME)]
)
local_envs = pytest.mark.parametrize(("kind", "mode"), [*GYMNASIUM[:3], ("dummy", SAME)])


@every_env
@pytest.mark.parametrize("task_option", [None, "task"])
def test_episodes_start_on_the_chosen_id_and_report_to_it(kind, mode, task_option):
    with closing(wrap(kind, mode, task_option=task_option)) as envs:
        seen, dummy = start(envs), np.zeros(LANES, bool)
        started, ended = seen[:, 0].tolist(), []
        for _ in range(25):
            assert seen[:, 0].tolist() == envs.ids.tolist()
            before, (seen, rewards, dones, played) = seen, step(envs, mode)
            assert played.tolist() == np.where(dummy, -1, before[:, 0]).tolist()
            assert rewards.tolist() == np.where(dummy, 0, played).tolist()
            fresh, dummy = (dummy, dones) if mode == NEXT else (dones, dummy)
            assert seen[:, 1].tolist() == np.where(fresh, 0, before[:, 1] + 1).tolist()
            started, ended = started + seen[fresh, 0].tolist(), ended + played[dones].tolist()
    assert started == envs.curriculum.drawn
    assert envs.curriculum.heard == [(task, task * length(task)) for task in ended]
    assert len(ended) > 15


@every_env
def test_scores_are_averaged_over_each_episode_across_rollouts(kind, mode):
    with closing(wrap(kind, mode, feedback="scores")) as envs:
        seen, ended = start(envs), []
        for steps in (1, 2, 5, 1, 7, 3):
            scores = []
            for _ in range(steps):
                before, (seen, _, dones, played) = seen, step(envs, mode)
                scores.append(np.where(played < 0, 1e6, 10 * before[:, 0] + before[:, 1]))
                ended += played[dones].tolist()
            envs.update_scores(torch.tensor(np.array(scores), requires_grad=True))
            assert envs.curriculum.heard == [(k, 10 * k + (length(k) - 1) / 2) for k in ended]
    assert len(ended) > 10


@every_env
@pytest.mark.parametrize("feedback", ["outcomes", "scores"])
def test_a_reset_drops_the_episodes_that_it_cuts_short(kind, mode, feedback):
    with closing(wrap(kind, mode, feedback=feedback)) as envs:
        scores = []
        for steps in (1, 2, 3, 4) * 3:
            start(envs)
            scores += [step(envs, mode)[1] for _ in range(steps)]
        if feedback == "scores":
            envs.update_scores(scores)
    heard = envs.curriculum.heard
    assert heard == [(k, k if feedback == "scores" else k * length(k)) for k, _ in heard]
    assert len(heard) > 10


@local_envs
def test_endless_seeds_reach_the_env(kind, mode):
    envs = wrap(kind, mode, curriculum=Listening(capacity=4))
    assert run(envs, mode)
    assert step(envs, mode)[0][:, 0].tolist() == envs.ids.tolist()
    assert envs.ids.min() >= 2**30


@local_envs
@pytest.mark.parametrize(
    ("last_info", "outcome", "expected"),
    [
        (lambda k: {"is_success": k > 9, "success": True}, None, lambda k: k > 9),
        (lambda k: {"success": k / 10}, None, lambda k: k > 9),
        (lambda k: {"success": "unknown"}, None, lambda k: k * length(k)),
        (
            lambda k: {"a": {"b": k}},
            lambda r, info: info["a"]["b"] - r,
            lambda k: k - k * length(k),
        ),
    ],
)
def test_the_outcome_is_the_flag_or_your_function(kind, mode, last_info, outcome, expected):
    heard = run(wrap(kind, mode, lambda: Echo(last_info), outcome=outcome), mode)
    assert heard == [(task, expected(task)) for task, _ in heard]
    assert len(heard) > 5


@local_envs
def test_flags_and_returns_are_never_mixed(kind, mode):
    def flagged(*flags):
        remaining = iter(flags)
        return lambda: Echo(lambda _: {"is_success": True} if next(remaining, False) else {})

    outcomes = [outcome for _, outcome in run(wrap(kind, mode, flagged(True)), mode)]
    assert (outcomes[0], set(outcomes[1:])) == (True, {False})
    with pytest.raises(UserError, match="earlier ones had none"):
        run(wrap(kind, mode, flagged(False, False, False, True)), mode)


@pytest.mark.parametrize("mode", [NEXT, SAME])
@pytest.mark.parametrize("task_option", [None, "task"])
def test_info_tells_of_the_chosen_reset_and_of_the_last_step(mode, task_option):
    envs = wrap("sync", mode, task_option=task_option)
    assert envs.reset()[1]["started"]["on"].tolist() == envs.ids.tolist()
    for _ in range(10):
        seen, _, _, _, info = envs.step(np.zeros(LANES, int))
        if (fresh := seen[:, 1] == 0).any():
            assert info["_started"].tolist() == fresh.tolist()
            assert info["started"]["on"][fresh].tolist() == envs.ids[fresh].tolist()
            assert not info["_bare"].any()
        if not fresh.all():
            assert info["age"].tolist() == seen[:, 1].tolist()
        for lane in np.flatnonzero(fresh & (mode == SAME)):
            task = info["curriculum_id"][lane]
            assert info["final_obs"][lane].tolist() == [task, length(task)]
            assert info["final_info"]["age"][lane] == length(task)


def test_your_seed_and_options_reach_envs_that_take_tasks():
    _, info = wrap("sync", task_option="task").reset(seed=50, options={"extra": 7})
    assert (info["seed"].tolist(), info["extra"].tolist()) == ([50, 51, 52], [7] * LANES)
    venv = wrap("dummy", task_option="task")
    venv.seed(50)
    venv.set_options({"extra": 7})
    venv.reset()
    assert venv.get_attr("np_random_seed") == [50, 51, 52]
    infos = [(info["extra"], info["started"]["on"]) for info in venv.reset_infos]
    assert infos == [(7, task) for task in venv.ids]


@pytest.mark.parametrize("kind", ["sync", "dummy"])
def test_observations_may_be_dicts(kind):
    def make():
        space = gymnasium.spaces.Dict({"x": Echo.observation_space})
        return gymnasium.wrappers.TransformObservation(Echo(), lambda x: {"x": x}, space)

    run(envs := wrap(kind, make=make))
    assert step(envs)[0]["x"][:, 0].tolist() == envs.ids.tolist()


def test_the_mode_is_not_taken_from_another_env_of_the_class():
    envs = SyncVectorEnv([Echo] * LANES, autoreset_mode=SAME)
    SyncVectorEnv([Echo], autoreset_mode=NEXT)
    heard = run(CurriculumWrapper(envs, Listening(20)))
    assert heard == [(task, task * length(task)) for task, _ in heard]
    assert len(heard) > 10


def test_stateless_wrappers_go_inside_and_others_outside():
    inner = wrappers.TransformReward(SyncVectorEnv([Echo] * LANES), lambda rewards: -rewards)
    envs = wrappers.RecordEpisodeStatistics(CurriculumWrapper(inner, curriculum := Listening(20)))
    envs.reset()
    for _ in range(20):
        envs.step(np.zeros(LANES, int))
    assert list(envs.return_queue) == [outcome for _, outcome in curriculum.heard]
    assert curriculum.heard == [(task, -task * length(task)) for task, _ in curriculum.heard]


@pytest.mark.parametrize("kind", ["sync", "dummy"])
@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (np.ones((4, LANES)), r"shape \(4, 3\), not \(5, 3\)"),
        (np.ones((LANES, 5)), r"shape \(3, 5\), not \(5, 3\)"),
        (np.ones(5 * LANES), r"shape \(15,\)"),
        (np.full((5, LANES), np.nan), r"scores\[0, 0\] is nan"),
    ],
)
def test_wrong_scores_are_named_and_change_nothing(kind, scores, message):
    run(envs := wrap(kind, feedback="scores"), steps=5)
    before = envs.curriculum.state_dict()
    with pytest.raises(UserError, match=message):
        envs.update_scores(scores)
    assert envs.curriculum.state_dict() == before
    envs.update_scores(np.full((5, LANES), 2))
    assert {score for _, score in envs.curriculum.heard} == {2}


def test_steps_can_be_left_unscored():
    run(envs := wrap("sync", feedback="scores"), steps=1)
    envs.update_scores(np.full((1, LANES), 9))
    envs.curriculum.heard.clear()
    step(envs)
    envs.skip_scores()
    ended = sum(step(envs)[2].sum() for _ in range(4))
    envs.update_scores(np.ones((4, LANES)))
    assert [score for _, score in envs.curriculum.heard] == [1] * ended


def test_forgetting_to_give_scores_brings_a_warning(monkeypatch, capsys):
    monkeypatch.setattr("uedlab.sampling.lanes._LONG_UNSCORED", 5)
    run(wrap("sync", feedback="scores"))
    assert capsys.readouterr().err.count("no scores for 5 steps") == 1


def gymnasiums(envs):
    return CurriculumWrapper(envs, Curriculum(5))


def sb3s(venv):
    return uedlab.CurriculumVecEnv(venv, Curriculum(5))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: gymnasiums(gymnasium.make_vec("CartPole-v1", 2)), "vectorization_mode"),
        (lambda: gymnasiums(Echo()), "needs a SyncVectorEnv"),
        (lambda: gymnasiums(vec_env.DummyVecEnv([Echo])), "CurriculumVecEnv for"),
        (lambda: gymnasiums(wrappers.NormalizeReward(SyncVectorEnv([Echo]))), "Put it outside"),
        (lambda: gymnasiums(wrappers.RecordEpisodeStatistics(SyncVectorEnv([Echo]))), "outside"),
        (lambda: sb3s(vec_env.VecNormalize(vec_env.DummyVecEnv([Echo]))), "Put it outside"),
        (lambda: sb3s(SyncVectorEnv([Echo])), "needs a DummyVecEnv"),
        (lambda: wrap("sync", curriculum=1000), "must be a uedlab.Curriculum"),
        (lambda: wrap("sync", feedback="score"), "Did you mean 'scores'"),
        (lambda: wrap("sync", outcome="won"), "must be a function"),
        (lambda: wrap("sync", feedback="scores", outcome=max), "either an outcome function"),
        (lambda: wrap("sync").update_scores([[1]]), 'feedback="scores"'),
        (lambda: wrap("dummy").score_callback(), 'feedback="scores"'),
        (lambda: step(wrap("sync")), "reset every env first"),
        (lambda: wrap("sync").reset(options={"reset_mask": np.arange(3) > 0}), "every env first"),
        (lambda: wrap("sync").reset(options={"reset_mask": [0, 2]}), "3 booleans"),
    ],
)
def test_a_mistake_says_what_to_do(mistake, message):
    with pytest.raises(UserError, match=message):
        mistake()


def test_the_callback_scores_the_rollouts_of_ppo():
    envs = wrap("dummy", feedback="scores")
    model = PPO("MlpPolicy", vec_env.VecNormalize(envs), n_steps=8, batch_size=24, n_epochs=1)
    model.learn(24, callback=lambda *_: False)  # leaves a step unscored
    envs.curriculum.drawn.clear()
    model.learn(24, callback=envs.score_callback())
    advantages = model.rollout_buffer.advantages.reshape(LANES, 8)
    for lane, task in enumerate(envs.curriculum.drawn[:LANES]):
        score = advantages[lane, : length(task)].clip(min=0).mean()
        assert (task, pytest.approx(score)) in envs.curriculum.heard
    with pytest.raises(UserError, match="DQN has no rollouts"):
        DQN("MlpPolicy", envs, buffer_size=10).learn(1, callback=envs.score_callback())


def test_without_stable_baselines3_the_error_says_what_to_install():
    script = """
import sys, uedlab
sys.modules["stable_baselines3"] = None
assert "CurriculumVecEnv" not in uedlab.__all__
uedlab.CurriculumVecEnv
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "CurriculumVecEnv needs more packages: pip install stable-baselines3" in done.stderr
