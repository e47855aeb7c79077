"""The default rule is one rule, in our trainer and in a standalone `Curriculum`."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import ROOT

import uedlab
from uedlab import Curriculum, UserError
from uedlab.samplers.scores import scores
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer
from uedlab.util.seeding import stream

MOST_STEPS = 8


def generate(rng):
    """A hill's height, and a number that tells it from others of that height."""
    return np.array([rng.integers(1, 4), rng.integers(2**40)])


def mutate(level, rng):
    return np.array([level[0] + 1, rng.integers(2**40)])


def climb(state, action):
    state[0] -= action
    return 1.0 * (state[0] == 0), state[0] == 0, state[0] == 0


def test_our_trainer_and_a_curriculum_make_the_same_draws(own_domains, monkeypatch):
    uedlab.register_game(
        "Hill-v0",
        generate=generate,
        mutate=mutate,
        reset=lambda level: level.copy(),
        step=climb,
        observe=lambda state: state[:1].astype(np.float32),
        action_space=spaces.Discrete(2),
        max_steps=MOST_STEPS,
    )
    flags = {"env_name": "Hill-v0", "scout": False, "seed": 3, "num_envs": 32, "num_steps": 16}
    trainer = Trainer(resolve(flags | {"network_width": 8, "num_threads": 1}).settings)
    method = trainer.method
    buffer = method.replay.buffer
    levels_rng = stream(3, "levels")
    replay_rng = stream(3, "replay")
    curriculum = Curriculum(
        generate=lambda _: generate(levels_rng),
        mutate=lambda level, rng: mutate(level, levels_rng if rng is replay_rng else rng),
        seed=replay_rng,
    )
    sample, observe = buffer.sample, method.observe
    heights = []

    def sample_both(count):
        ids = sample(count)
        assert curriculum.sample(count).tolist() == ids.tolist()
        assert np.array_equal(curriculum.levels(ids), buffer.levels(ids))
        heights.extend(level[0] for level in buffer.levels(ids))
        return ids

    def observe_both(rollout):
        endings = rollout.episodes.endings()
        efforts = scores["effort"].of_episodes(rollout.episodes.steps())[0]
        rows = endings.finished
        curriculum.update(endings.ids[rows], endings.returns[rows], scores=efforts[rows])
        return observe(rollout)

    monkeypatch.setattr(buffer, "sample", sample_both)
    monkeypatch.setattr(method, "observe", observe_both)
    for _ in range(100):
        trainer.cycle()
    assert method.rule.trust >= 0.5
    assert max(heights) > MOST_STEPS
    assert curriculum.probabilities() == buffer.probabilities()


def play(curriculum, cycles):
    """A student who climbs a step at a time. Returns the heights of the last cycle."""
    for _ in range(cycles):
        ids = curriculum.sample(200)
        heights = np.array(curriculum.levels(ids))[:, 0]
        curriculum.update(ids, heights <= MOST_STEPS, scores=heights.clip(max=MOST_STEPS))
    return heights


def test_it_starts_as_dr_and_then_keeps_to_the_hardest_levels_that_can_be_won():
    curriculum = Curriculum(generate=generate, mutate=mutate, capacity=100, seed=0)
    assert play(curriculum, 8).max() == 3
    assert curriculum.replay_probability() == pytest.approx(0.3 / 4)
    play(curriculum, 40)
    assert curriculum.replay_probability() == 0.3
    stored = np.array(curriculum.levels([*curriculum.probabilities()]))
    assert set(stored[:, 0]) == {MOST_STEPS}


def test_a_fall_on_fresh_levels_halves_the_shares():
    curriculum = Curriculum(generate=generate, mutate=mutate, capacity=100, seed=0)
    play(curriculum, 40)
    for _ in range(8):
        ids = curriculum.sample(400)
        curriculum.update(ids, ids % 2, scores=np.ones(400))
    assert curriculum.replay_probability() == 0.3 / 2


def test_scores_alone_get_the_full_shares():
    curriculum = Curriculum(generate=generate, mutate=mutate, seed=0)
    curriculum.update(curriculum.sample(100), scores=np.arange(100))
    assert curriculum.replay_probability() == 0.3


def test_the_rule_resumes_exactly_from_a_stored_state():
    one, other = (Curriculum(generate=generate, mutate=mutate, capacity=4, seed=0) for _ in "ab")
    play(one, 20)
    other.load_state_dict(json.loads(json.dumps(one.state_dict())))
    assert (play(one, 20) == play(other, 20)).all()
    assert one.state_dict() == other.state_dict()

    stored = json.loads((ROOT / "tests/fixtures/format_3/curriculum_rule.json").read_text())
    other.load_state_dict(stored)
    assert other.replay_probability() == pytest.approx(0.3 / 2)
    assert other.state_dict()["rule"]["progress"]["best"] == [1, 0, 32]


@pytest.mark.parametrize(
    ("arguments", "score", "message"),
    [({"mutate": mutate}, -1, "cannot be below 0"), ({}, 1, "Only the default rule")],
)
def test_both_kinds_of_feedback_are_refused_where_they_cannot_work(arguments, score, message):
    curriculum = Curriculum(generate=generate, **arguments)
    with pytest.raises(UserError, match=message):
        curriculum.update(curriculum.sample(), [1], scores=[score])


class Hill(gymnasium.Env):
    observation_space = spaces.Box(-99, 99)
    action_space = spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height = options["level"][0] if options else 1
        self.steps = 0
        return np.float32([self.height]), {}

    def step(self, action):
        self.steps += 1
        won = bool(self.steps == self.height)
        return np.float32([0]), float(won), won, self.steps == MOST_STEPS, {}


def test_a_wrapper_scores_episodes_by_their_effort():
    curriculum = Curriculum(generate=generate, mutate=mutate, capacity=20, seed=0)
    envs = gymnasium.vector.SyncVectorEnv([Hill] * 8, autoreset_mode="SameStep")
    envs = uedlab.CurriculumWrapper(envs, curriculum)
    envs.reset()
    for _ in range(600):
        envs.step(np.zeros(8, int))
    ids = [*curriculum.probabilities()]
    assert {level[0] for level in curriculum.levels(ids)} == {MOST_STEPS}
    assert [*map(curriculum.score_of, ids)] == pytest.approx([MOST_STEPS / 3] * 20)
