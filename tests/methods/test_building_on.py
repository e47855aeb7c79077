"""A researcher's own method, score, loss or learner, from public names."""

import runpy

import numpy as np
import pytest
import torch
from support import CYCLE, ROOT, assert_same, plain, rows, tiny, trained, weights

import uedlab
from uedlab.algos.registry import learners
from uedlab.methods.registry import methods
from uedlab.samplers.buffer_sampler import BufferSampler
from uedlab.samplers.scores import scores
from uedlab.training.resolve import resolve

REPLAY = {"level_replay_seed_buffer_size": 8, "level_replay_rho": 0.25, "carry_episodes": False}
STEADY = {"lr_decay_fraction": 0, "log_dir": "logs"}


@pytest.fixture(autouse=True)
def _registered_for_this_test_only(monkeypatch):
    for registry in (methods, scores, learners):
        built_in = {name: registry[name] for name in registry if not registry.source(name)}
        monkeypatch.setattr(registry, "_values", built_in)
        monkeypatch.setattr(registry, "_sources", dict(registry._sources))


def learned(method, **flags):
    return plain(trained(method, 10, **flags).state_dict()["agent_state_dict"])


def assert_resumes_exactly(**flags):
    whole = uedlab.train(**tiny(**STEADY, **flags))
    uedlab.train(**tiny(**STEADY, **flags, num_env_steps=5 * CYCLE, xpid="cut"))
    resumed = uedlab.train(log_dir="logs", xpid="cut", checkpoint=True, num_env_steps=10 * CYCLE)
    assert_same(whole, resumed)
    return whole


@pytest.mark.parametrize(
    ("base", "like", "same_as"),
    [
        ("ACCEL", "accel", "accel"),
        ("ACCEL", None, "accel"),
        ("PLR", "robust_plr", "robust_plr"),
        ("PLR", None, "plr"),
        ("OnlineACCEL", None, "online_accel"),
        ("OnlinePLR", None, "online_plr"),
    ],
)
def test_a_subclass_without_a_change_trains_the_same_weights(base, like, same_as):
    uedlab.register_method("mine", type("Mine", (getattr(uedlab, base),), {}), like=like)
    flags = REPLAY | {"level_replay_prob": 0.6, "num_steps": 60}
    assert learned("mine", **flags) == learned(same_as, **flags)
    assert learned("mine", **flags) != learned("dr", **flags)


@pytest.mark.parametrize(
    "env_name", [None, "BipedalWalker-Adversarial-v0", "CarRacing-Bezier-Adversarial-v0"]
)
def test_like_inherits_every_setting_on_any_domain(env_name):
    uedlab.register_method("mine", uedlab.ACCEL, like="accel", defaults={"num_edits": 7})
    uedlab.register_method("yours", uedlab.ACCEL, like="mine")
    where = {"env_name": env_name} if env_name else {}
    yours, accel = (dict(resolve({"method": m, **where}).settings) for m in ("yours", "accel"))
    assert yours == accel | {"method": "yours", "num_edits": 7}


def test_mistakes_in_a_registration_are_named():
    with pytest.raises(uedlab.UserError, match=r"'acel'.*'accel'"):
        uedlab.register_method("mine", uedlab.ACCEL, like="acel")
    uedlab.register_method("mine", uedlab.ACCEL, defaults={"num_edit": 1})
    with pytest.raises(uedlab.UserError, match="--num_edits"):
        resolve({"method": "mine"})
    with pytest.raises(uedlab.UserError, match="learner 'sac'"):
        resolve({"algo": "sac"})


@pytest.mark.parametrize("env_name", ["MultiGrid-Maze-v0", "ALE/Pong-v5"])
def test_any_method_gets_the_recommended_student(env_name, no_trial_play):
    runpy.run_path(ROOT / "examples/warm_up_method.py")
    theirs, usual = (
        resolve({"method": m, "env_name": env_name}).settings for m in ("warm_up", "dr")
    )
    for name in ("network", "recurrent_agent", "recurrent_hidden_size", "algo", "optimizer", "lr"):
        assert theirs[name] == usual[name]
    assert not theirs["carry_episodes"]


@pytest.mark.parametrize("carry", [False, True])
def test_a_score_sees_what_the_env_gave_and_took(carry):
    seen_so_far = []
    uedlab.register_score("spy", lambda seen: seen_so_far.append(seen) or 1.0)
    flags = {"level_replay_strategy": "spy", "carry_episodes": carry, "num_steps": 40}
    trained("accel", 8, **flags, level_editor_prob=1)
    assert any(one.episode.length > 40 for one in seen_so_far) == carry
    env, lane = seen_so_far[0].domain.make_env(1), np.array([0])
    for one in seen_so_far:
        again = [env.reset(lane, one.episode.level[None])]
        again += [env.step(action[None]).observations for action in one.trace.actions]
        for name, recorded in one.trace.observations.items():
            assert np.array_equal(recorded, np.concatenate([step[name] for step in again]))


def test_the_score_example_ranks_the_buffer():
    runpy.run_path(ROOT / "examples/letdown_score.py")
    flags = REPLAY | {"num_steps": 60}
    by_letdown = learned("accel", **flags, level_replay_strategy="letdown")
    assert by_letdown != learned("accel", **flags, level_replay_strategy="positive_value_loss")


def test_the_accel_variant_example():
    runpy.run_path(ROOT / "examples/accel_variant.py")
    flags = REPLAY | {"level_replay_strategy": "value_l1", "num_steps": 60}
    assert learned("novel_accel", **flags, novelty_coef=0) == learned("accel", **flags)
    assert learned("novel_accel", **flags, novelty_coef=9) != learned("accel", **flags)


def test_the_default_variant_example_has_the_defaults_settings_and_other_parents():
    runpy.run_path(ROOT / "examples/default_variant.py")
    theirs, usual = (trained(method, **REPLAY, scout=False) for method in ("rematch", "auto"))
    assert dict(theirs.arena.settings) == dict(usual.arena.settings) | {"method": "rematch"}
    for trainer in (theirs, usual):
        trainer.method.rule.trust = 1.0
        for _ in range(10):
            trainer.cycle()
    assert not torch.equal(weights(theirs.arena.student), weights(usual.arena.student))


def test_a_users_loss_is_learned_logged_and_saved():
    runpy.run_path(ROOT / "examples/own_loss_and_learner.py")
    trainer = trained("self_aware")
    head = trainer.arena.student.learner.auxiliary["last_action"].head.weight
    before = head.detach().clone()
    trainer.cycle()
    assert not torch.equal(head, before)
    assert not torch.equal(weights(trainer.arena.student), weights(trained("dr", 1).arena.student))
    assert (
        float(rows(assert_resumes_exactly(method="self_aware"))[-1]["agent_last_action_loss"]) > 0
    )


def test_a_users_learner_has_flags_of_its_own(capsys):
    runpy.run_path(ROOT / "examples/own_loss_and_learner.py")
    assert learned("dr", algo="kl_ppo", kl_coef=0) == learned("dr")
    assert learned("dr", algo="kl_ppo", kl_coef=9) != learned("dr")
    assert "--kl_coef" not in capsys.readouterr().err
    resolve({"kl_coef": 9})
    assert "--kl_coef has no effect" in capsys.readouterr().err


def test_a_method_can_own_a_network():
    class Counting(uedlab.PLR):
        saved = ("layer", "optimizer")

        def __init__(self, arena):
            super().__init__(arena)
            self.layer = torch.nn.Linear(1, 1)
            self.optimizer = torch.optim.Adam(self.layer.parameters(), 0.1)

        def score(self, seen):
            self.optimizer.zero_grad()
            error = (self.layer(torch.ones(1)) - seen.episode.length).square().sum()
            error.backward()
            self.optimizer.step()
            return error.item()

    uedlab.register_method("counting", Counting)
    assert (
        float(rows(assert_resumes_exactly(method="counting", **REPLAY))[-1]["agent_plr_max_score"])
        > 1
    )


def test_a_subclass_of_a_sampler_is_not_bypassed():
    class Same(uedlab.ReplaySampler):
        def sample(self, count):
            return super().sample(1).repeat(count, axis=0)

    arena = trained("plr").arena
    sampler = Same(arena.domain, np.random.default_rng(0), arena.maker.sample(20))
    assert len(np.unique(arena.play(arena.student, sampler).first_levels, axis=0)) == 1


def test_the_online_methods_call_every_hook_and_resume_exactly():
    calls = []

    class Spy(uedlab.OnlineACCEL):
        def score(self, seen):
            calls.append("score")
            return len(seen.trace.observations["image"]) + (super().score(seen) or 0)

        def observe(self, rollout):
            calls.append("observe")
            return super().observe(rollout)

        def learn(self, rollout):
            calls.append("learn")
            super().learn(rollout)

        def parents(self, rollout):
            return super().parents(rollout)[:1]

        def children(self, parents):
            calls.append(f"{len(np.unique(parents, axis=0))} parent")
            return super().children(parents)

    uedlab.register_method("spy", Spy)
    assert_resumes_exactly(method="spy", **REPLAY)
    assert set(calls) == {"score", "observe", "learn", "1 parent"}


@pytest.mark.parametrize("carry", [False, True])
@pytest.mark.parametrize("strategy", ["shortfall", "positive_value_loss", "episode_length"])
def test_scores_from_arrays_equal_those_from_episodes(strategy, carry):
    class ByEpisode(uedlab.OnlineACCEL):
        def observe(self, rollout):
            return self.replay.observe(list(rollout.episodes))

    uedlab.register_method("by_episode", ByEpisode)
    flags = REPLAY | {"level_replay_strategy": strategy, "carry_episodes": carry}
    one, other = (
        trained(name, 12, **flags).method.replay.buffer for name in ("by_episode", "online_accel")
    )
    assert one.ids.tolist() == other.ids.tolist()
    assert one.scores == pytest.approx(other.scores)
    assert one.scores.any()


def test_a_hook_that_changes_the_episodes_changes_their_scores():
    class Flawless(uedlab.OnlineACCEL):
        def observe(self, rollout):
            for episode in rollout.episodes:
                episode.trace.targets = episode.trace.values + 2
            return super().observe(rollout)

    uedlab.register_method("flawless", Flawless)
    flags = REPLAY | {"level_replay_strategy": "value_l1"}
    assert trained("flawless", 3, **flags).method.replay.buffer.scores == pytest.approx([2] * 8)


@pytest.mark.parametrize(
    ("method", "flags"),
    [
        ("accel", {"level_replay_strategy": "maxmc"}),
        ("repaired", {}),
        ("repaired", {"antagonist_plr": True}),
        *((method, {}) for method in ("parallel_accel", "online_accel", "learnability", "sfl")),
    ],
)
def test_every_episode_returns_to_its_buffer_by_id(method, flags, monkeypatch):
    ids = []
    observe = BufferSampler.observe

    def overheard(sampler, episodes):
        ids.extend(episode.level_id for episode in episodes)
        return observe(sampler, episodes)

    monkeypatch.setattr(BufferSampler, "observe", overheard)
    trained(method, 5, **flags)
    assert len(ids) > 4
    assert None not in ids


@pytest.mark.parametrize(
    ("base", "hook", "flags", "cause"),
    [
        ("OnlinePLR", "children", {}, "Subclass Online, OnlineACCEL or ACCEL"),
        ("PLR", "parents", {}, "no such hook"),
        ("DomainRandomization", "score", {}, "no such hook"),
        ("OnlineACCEL", "children", {"online_child_prob": 0}, "edits no level"),
        ("ACCEL", "parents", {"level_editor_prob": 0}, "edits no level"),
    ],
)
def test_an_override_that_nothing_would_call_is_refused(base, hook, flags, cause):
    members = {hook: lambda self, given: given}
    uedlab.register_method("mine", type("Mine", (getattr(uedlab, base),), members))
    with pytest.raises(uedlab.UserError, match=f"Mine.{hook} would never be called.*{cause}"):
        resolve(tiny("mine", **flags))


def test_a_helper_may_have_a_hooks_name():
    class Helped(uedlab.PLR):
        def learn(self, rollout):
            super().learn(self.children(rollout))

        def children(self, rollout):
            return rollout

    uedlab.register_method("helped", Helped)
    assert learned("helped", **REPLAY) == learned("plr", **REPLAY)
