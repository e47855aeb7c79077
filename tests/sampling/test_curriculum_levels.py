"""A standalone `Curriculum` that makes and edits its own levels."""

import json
import pickle
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv
from support import ROOT

import uedlab
from uedlab import Curriculum, UserError

each_kind = pytest.mark.parametrize("kind", ["outcomes", "scores"])


def generate(rng):
    return {"height": int(rng.integers(5)), "gaps": {3: (1, 2)}, "floor": np.zeros(2, np.uint8)}


def mutate(level, rng):
    level["height"] += int(rng.choice([-1, 1]))
    return level


def climb(curriculum, kind="outcomes", rounds=10):
    """A student whose skill grows only on levels near it. Returns that skill."""
    rng, skill = np.random.default_rng(0), 0.0
    for _ in range(rounds):
        ids = curriculum.sample(64)
        heights = np.array([level["height"] for level in curriculum.levels(ids)])
        chances = 1 / (1 + np.exp(heights - skill))
        won = rng.random(64) < chances
        curriculum.update(ids, **{kind: won if kind == "outcomes" else abs(won - chances)})
        skill += np.mean(abs(heights - skill) < 2)
    return skill


@each_kind
def test_edits_keep_up_with_a_student_far_beyond_the_generator(kind):
    assert climb(Curriculum(generate=generate, seed=0), kind, 300) < 6.5
    assert climb(Curriculum(generate=generate, mutate=mutate, seed=0), kind, 300) > 9


def test_draws_are_replays_children_and_fresh_levels_in_their_shares():
    functions = {"generate": lambda _: 0, "mutate": lambda n, _: n + 1}
    curriculum = Curriculum(**functions, num_edits=3, replay_prob=0.4, seed=0)
    curriculum.update(first := curriculum.sample(100), np.arange(100) % 2)
    ids = curriculum.sample(5000)
    is_replay, levels = np.isin(ids, first), np.array(curriculum.levels(ids))
    assert (is_replay.mean(), (levels > 0).mean()) == pytest.approx((0.4, 0.25), abs=0.02)
    assert set(levels) == {0, 1, 2, 3}
    assert len(set(curriculum.sample(500, replace=False))) == 500


def test_a_proposed_level_is_stored_by_its_score_and_replayed():
    curriculum = Curriculum(generate=generate, capacity=2, staleness_coef=0, temperature=1)
    low, high = curriculum.propose(["low", "high"]).tolist()
    assert not curriculum.is_warm
    curriculum.take_score(low, -5)
    curriculum.take_score(high, -1)
    assert curriculum.probabilities() == pytest.approx({low: 1 / 3, high: 2 / 3})
    curriculum.add_bonus([low], 9)
    assert curriculum.probabilities() == pytest.approx({low: 2 / 3, high: 1 / 3})
    assert (curriculum.score_of(low), curriculum.replay_probability()) == (-5, 0.5)
    assert sorted(curriculum.levels(curriculum.replay(2, replace=False))) == ["high", "low"]


def test_nobody_can_change_a_stored_level():
    shared = {"height": 0}
    curriculum = Curriculum(generate=lambda _: shared, mutate=mutate, capacity=1, seed=0)
    curriculum.update(ids := curriculum.sample(), [1])
    shared["height"] = curriculum.levels(ids)[0]["height"] = 9
    curriculum.sample(50)
    assert curriculum.levels(ids) == [{"height": 0}]


def test_a_level_that_has_left_can_still_be_played_and_reported():
    curriculum = Curriculum(generate=lambda rng: rng.random(), capacity=1, seed=0)
    levels = curriculum.levels(ids := curriculum.sample(3))
    curriculum.update(ids, [0, 1, 0])
    curriculum.update(ids[:1], [1])
    assert (curriculum.levels(ids), [*curriculum.probabilities()]) == (levels, [ids[2]])


def test_levels_without_feedback_do_not_pile_up(monkeypatch):
    monkeypatch.setattr("uedlab.sampling.sources._MOST_CANDIDATES", 10)
    curriculum = Curriculum(generate=lambda _: 0, seed=0)
    first, *_, last = (curriculum.sample(4) for _ in range(9))
    assert len(curriculum.state_dict()["ledger"]["candidates"]["id"]) == 10
    assert curriculum.levels(last) == [0] * 4
    curriculum.update(first, [1] * 4)
    assert not len(curriculum)


@each_kind
def test_it_resumes_exactly_through_json(kind):
    one, other = (Curriculum(generate=generate, mutate=mutate, seed=seed) for seed in (0, 1))
    climb(one, kind)
    late = one.sample(9)
    other.load_state_dict(json.loads(json.dumps(one.state_dict(), allow_nan=False)))
    assert repr(other.levels(late)) == repr(one.levels(late))
    assert climb(other, kind) == climb(one, kind)
    assert other.state_dict() == one.state_dict()


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_state_still_loads(version):
    path = ROOT / f"tests/fixtures/format_{version}/curriculum_levels.json"
    stored = json.loads(path.read_text())
    curriculum = Curriculum(generate=generate, mutate=mutate, capacity=4)
    curriculum.load_state_dict(stored["state"])
    levels = curriculum.levels([*curriculum.probabilities()])
    assert [level["height"] for level in levels] == stored["heights"]
    assert climb(curriculum) > 0


def restored(level, stored):
    """`level` after its curriculum's state has been through `stored`."""
    one, other = (Curriculum(generate=lambda _: level) for _ in range(2))
    ids = one.sample(1)
    other.load_state_dict(stored(one.state_dict()))
    return other.levels(ids)[0]


def through_json(state):
    return json.loads(json.dumps(state, allow_nan=False))


@pytest.mark.parametrize(
    "level",
    [
        [np.float32(0.1), np.float64(0.1), np.int64(3), np.True_, np.str_("a"), np.float32("nan")],
        [np.array(1, np.uint8), np.empty((0, 2)), np.array([np.inf]), np.array([1j])],
        [np.array([(0.5, 3)], [("x", "f4"), ("kind", "i1")]), np.array(["a"], "U9")],
        [Counter("aab"), OrderedDict(b=1, a=2), {3, 4}, frozenset([(1, 2)]), Path("a/b")],
        [{"$tuple": [1]}, {"$object": 1}, {(1, 2): -np.inf, 3: None}],
    ],
    ids=["scalars", "arrays", "records", "collections", "keys"],
)
def test_json_gives_back_each_part_of_a_level_with_its_type(level):
    assert repr(restored(level, through_json)) == repr(level)


@dataclass
class Hill:
    height: float


Gap = namedtuple("Gap", "start stop")


@pytest.mark.parametrize(
    "level", [Hill(0.5), Gap(1, 2), defaultdict(list, a=[1]), np.ma.array([1, 2], mask=[0, 1])]
)
def test_levels_of_other_classes_stay_objects_which_json_refuses(level):
    assert repr(restored([level], lambda state: pickle.loads(pickle.dumps(state)))) == repr([level])
    with pytest.raises(TypeError, match="not JSON serializable"):
        restored([level], through_json)


def test_ranks_that_share_a_seed_and_their_outcomes_hold_one_curriculum():
    ranks = [Curriculum(generate=generate, mutate=mutate, seed=0) for _ in range(3)]
    for _ in range(20):
        drawn = [one.sample(30) for one in ranks]
        parts = [one.levels(drawn[rank].reshape(3, -1)[rank]) for rank, one in enumerate(ranks)]
        gathered = [level["height"] % 2 for part in parts for level in part]
        for one, ids in zip(ranks, drawn, strict=True):
            one.update(ids, gathered)
    assert ranks[0].state_dict() == ranks[1].state_dict() == ranks[2].state_dict()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Curriculum(mutate=mutate), "mutate needs generate"),
        (lambda: Curriculum(9, generate=generate), "not both"),
        (lambda: Curriculum(generate=[1, 2]), "generate must be a function"),
        (lambda: Curriculum(generate=generate, num_edits=3), "no effect without mutate"),
        (lambda: Curriculum(generate=generate, mutate=mutate, replay_prob=0.9), "add up"),
        (lambda: Curriculum(9).levels([0]), "only ids"),
        (lambda: Curriculum(9).propose([0]), "only ids"),
        (lambda: Curriculum(generate=generate).levels([1]), "unknown id 1"),
        (lambda: climb(Curriculum(generate=generate, mutate=lambda *_: None)), "returned None"),
        (
            lambda: Curriculum(generate=generate).load_state_dict(
                Curriculum(capacity=4).state_dict()
            ),
            "only one was made with",
        ),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UserError, match=message):
        mistake()


class Shows(gymnasium.Env):
    """It shows its level's height, and is won at once if that is even."""

    observation_space, action_space = gymnasium.spaces.Box(-99, 99), gymnasium.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height = options["level"]["height"] if options else 99
        return np.float32([self.height]), {}

    def step(self, action):
        return np.float32([0]), float(self.height % 2 == 0), True, False, {}


@pytest.mark.parametrize("library", ["gymnasium", "sb3"])
def test_the_wrappers_pass_the_levels_on(library):
    curriculum = Curriculum(generate=generate, mutate=mutate, capacity=20, seed=0)
    if library == "sb3":
        envs = uedlab.CurriculumVecEnv(DummyVecEnv([Shows] * 4), curriculum)
    else:
        envs = gymnasium.vector.SyncVectorEnv([Shows] * 4, autoreset_mode="SameStep")
        envs = uedlab.CurriculumWrapper(envs, curriculum)
    envs.reset()
    for _ in range(30):
        seen = envs.step(np.zeros(4, int))[0]
        assert seen.ravel().tolist() == [one["height"] for one in curriculum.levels(envs.ids)]
    assert curriculum.stats()["episodes"] == 120
