"""ADR, DORAEMON and mixed DR, with no learner."""

import json
from collections import Counter

import numpy as np
import pytest
from support import ROOT, tiny

import uedlab
from uedlab.sampling.curriculum import source_of
from uedlab.sampling.doraemon import Doraemon
from uedlab.util.errors import UserError

SQUARE = {"u": [0.0, 1.0], "v": [0.0, 1.0]}
RULES = ("adr", "doraemon")


def play(curriculum, succeeds, rounds, count=1000):
    for _ in range(rounds):
        ids = curriculum.sample(count)
        curriculum.update(ids, outcomes := [succeeds(**one) for one in curriculum.levels(ids)])
    return np.mean(outcomes)


def ends(curriculum, name):
    return [curriculum.stats()[f"range_{end}:{name}"] for end in ("low", "high")]


def test_adr_finds_the_edges_of_success():
    curriculum = uedlab.Curriculum(ranges=SQUARE, rule="adr", seed=0)
    play(curriculum, lambda u, v: 0.29 < u < 0.81, 400, 100)
    assert ends(curriculum, "u") == pytest.approx([0.29, 0.81], abs=0.02)
    assert ends(curriculum, "v") == [0, 1]


def test_adr_drops_outcomes_from_where_a_bound_once_was():
    settings = {"adr_pin_prob": 1, "adr_queue_size": 2, "adr_step": 0.1}
    curriculum = uedlab.Curriculum(ranges={"u": [0.0, 1.0]}, rule_settings=settings, seed=0)
    play(curriculum, lambda u: True, 1)
    assert ends(curriculum, "u") == pytest.approx([0.4, 0.6])
    play(curriculum, lambda u: False, 3)
    assert ends(curriculum, "u") == pytest.approx([0.5, 0.5])


def test_doraemon_steps_to_uniform_within_its_bound():
    curriculum = uedlab.Curriculum(ranges={"u": [0.0, 1.0]}, rule="doraemon", seed=0)
    play(curriculum, lambda u: True, 1)
    assert source_of(curriculum).tickets.rule.shapes.ravel() == pytest.approx(
        [61.78, 61.78], abs=0.02
    )
    play(curriculum, lambda u: True, 9)
    assert curriculum.stats()["range_entropy"] == pytest.approx(0, abs=1e-6)


def test_doraemon_keeps_half_of_the_episodes_successful():
    curriculum = uedlab.Curriculum(ranges=SQUARE, rule="doraemon", seed=0)
    assert play(curriculum, lambda u, v: abs(u - 0.5) <= 0.1, 60) == pytest.approx(0.5, abs=0.06)
    of_u, of_v = source_of(curriculum).tickets.rule.shapes.T
    assert (of_u > 5).all() and (of_u < 7.5).all() and (of_v < 1.1).all()


def test_doraemon_takes_the_whole_of_its_bound_among_many_ranges():
    rule = Doraemon(np.full(100, 0.5), kl_bound=100 * 0.05)
    rule.take(*rule.draw(1000, np.random.default_rng(0)), np.ones(1000))
    assert rule.shapes == pytest.approx(61.78, abs=0.02)  # as one range does with a hundredth


def test_doraemon_moves_back_towards_success():
    curriculum = uedlab.Curriculum(ranges=SQUARE, rule="doraemon", seed=0)
    play(curriculum, lambda u, v: True, 16)
    assert play(curriculum, lambda u, v: u < 0.3, 1) < 0.35
    assert play(curriculum, lambda u, v: u < 0.3, 6) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("rule", RULES)
def test_nothing_widens_without_successes(rule):
    curriculum = uedlab.Curriculum(ranges=SQUARE, rule=rule, seed=0)
    before = ends(curriculum, "u")
    play(curriculum, lambda u, v: False, 5)
    assert ends(curriculum, "u") == before


@pytest.mark.parametrize("rule", RULES)
def test_a_resumed_one_repeats_the_draws_and_takes_late_feedback(rule):
    one, other = (uedlab.Curriculum(ranges=SQUARE, rule=rule, seed=seed) for seed in (0, 1))
    play(one, lambda u, v: True, 3, 700)
    waiting = one.sample(900)
    other.load_state_dict(json.loads(json.dumps(one.state_dict())))
    for curriculum in (one, other):
        curriculum.update(waiting, np.ones((900, 2)))
    assert one.levels(one.sample(9)) == other.levels(other.sample(9))
    assert one.stats() == other.stats()
    with pytest.raises(UserError, match="the state has ranges"):
        uedlab.Curriculum(ranges={"u": [0, 2]}, rule=rule).load_state_dict(one.state_dict())


@pytest.mark.parametrize("rule", RULES)
def test_a_stored_state_of_version_1_goes_on(rule):
    stored = json.loads((ROOT / "tests/fixtures/format_1/curriculum_ranges.json").read_text())[rule]
    curriculum = uedlab.Curriculum(ranges=SQUARE, rule=rule)
    curriculum.load_state_dict(stored["state"])
    assert curriculum.stats() == pytest.approx(stored["stats"])
    assert curriculum.sample(1) == stored["stats"]["new_draws"] + 1


def test_nominal_values_log_scales_whole_numbers_and_fixed_ones():
    ranges = {
        "m": {"low": 0.1, "high": 1000, "nominal": 1, "log": True},
        "n": [1, 5],
        "g": [2.0, 2.0],
    }
    curriculum = uedlab.Curriculum(ranges=ranges, rule_settings={"solved_return": 50}, seed=0)
    assert curriculum.levels(curriculum.sample(1)) == [{"m": pytest.approx(1), "n": 3, "g": 2}]
    play(curriculum, lambda **_: 70, 100, 200)
    levels = curriculum.levels(curriculum.sample(2000))
    assert np.median([one["m"] for one in levels]) == pytest.approx(10, rel=0.4)
    assert {one["n"] for one in levels} == {1, 2, 3, 4, 5}


@pytest.mark.parametrize("rule", [*RULES, "mixed_dr"])
@pytest.mark.parametrize(
    ("given", "values"),
    [
        (["sudoku", "countdown"], {"sudoku", "countdown"}),
        ([True, False], {True, False}),
        ([2, 4, 8], {2, 4, 8}),
        ({"choices": [1, 4]}, {1, 4}),
        ({"choices": [(3, 3), (5, 5), None]}, {(3, 3), (5, 5), None}),
    ],
)
def test_choices_are_drawn_uniformly_beside_ranges_that_widen(rule, given, values):
    curriculum = uedlab.Curriculum(ranges={"task": given, "u": [0.0, 1.0]}, rule=rule, seed=0)
    before = ends(curriculum, "u")
    play(curriculum, lambda task, u: True, 1)
    assert (ends(curriculum, "u")[0] < before[0]) == (rule != "mixed_dr")
    assert "range_low:task" not in curriculum.stats()
    counts = Counter(level["task"] for level in curriculum.levels(curriculum.sample(900)))
    assert counts == pytest.approx(dict.fromkeys(values, 900 / len(values)), rel=0.15)
    assert {type(value) for value in counts} == {type(value) for value in values}


def test_a_stored_state_with_choices_goes_on():
    stored = json.loads((ROOT / "tests/fixtures/format_2/curriculum_ranges.json").read_text())
    curriculum = uedlab.Curriculum(ranges={"task": ["a", "b"], "n": [1, 9]})
    curriculum.load_state_dict(stored["state"])
    assert curriculum.levels(range(1, 7)) == stored["levels"]


def test_batches_larger_than_the_memory_are_kept(monkeypatch):
    monkeypatch.setattr("uedlab.sampling.range_source._MEMORY", 20)
    one, other = (uedlab.Curriculum(ranges=SQUARE, rule="mixed_dr", seed=0) for _ in range(2))
    forgotten, *_, small = (one.sample(5) for _ in range(7))
    small_levels = one.levels(small)
    large = one.sample(50)
    large_levels = one.levels(large)
    assert len({level["u"] for level in large_levels}) == 50
    other.load_state_dict(json.loads(json.dumps(one.state_dict())))
    for curriculum in (one, other):
        curriculum.sample(50)
        assert curriculum.levels([*small, *large]) == small_levels + large_levels
        with pytest.raises(UserError, match="no longer kept"):
            curriculum.levels(forgotten)


@pytest.mark.parametrize(
    "question",
    [
        len,
        lambda curriculum: curriculum.probabilities(),
        lambda curriculum: curriculum.is_warm,
        lambda curriculum: curriculum.replay_probability(),
        lambda curriculum: curriculum.replay(1),
        lambda curriculum: curriculum.propose([{"u": 0, "v": 0}]),
        lambda curriculum: curriculum.score_of(1),
        lambda curriculum: curriculum.add_bonus([1], 1.0),
        lambda curriculum: curriculum.take_score(1, 1.0),
        lambda curriculum: curriculum.take_outcome(1, 1.0),
    ],
)
def test_what_needs_a_buffer_is_refused(question):
    curriculum = uedlab.Curriculum(ranges=SQUARE)
    play(curriculum, lambda u, v: True, 1, 9)
    assert curriculum
    with pytest.raises(UserError, match="no buffer"):
        question(curriculum)


def test_mixed_dr_lies_half_as_far_from_nominal():
    curriculum = uedlab.Curriculum(ranges=SQUARE, rule="mixed_dr", seed=0)
    assert play(curriculum, lambda u, v: abs(u - 0.5), 1, 4000) == pytest.approx(0.125, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"ranges": {"m": [2, 1]}}, "m needs finite bounds"),
        ({"ranges": {"m": [np.nan, 1]}}, "m needs finite bounds"),
        ({"ranges": {"m": {"low": 0, "high": 1, "nominal": 2}}}, "m needs a nominal"),
        ({"ranges": {"m": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"ranges": {"m": [1, 1]}}, "bounds differ"),
        ({"ranges": {"m": ["a", "b"]}}, "needs a range of numbers"),
        ({"ranges": SQUARE | {"m": ["a", "a"]}}, "^ranges: m needs choices that differ"),
        ({"ranges": SQUARE | {"m": [0, 10, 2]}}, "^ranges: m must look like"),
        ({"ranges": SQUARE, "rule": "dorameon"}, "Did you mean 'doraemon'"),
        ({"ranges": SQUARE, "capacity": 9}, "capacity has no effect"),
        ({"ranges": SQUARE, "rule_settings": {"adr_low": 0.9}}, "must be below"),
        ({"num_tasks": 3, "rule": "adr"}, "need ranges"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(UserError, match=cause):
        uedlab.Curriculum(**arguments)


def test_returns_are_not_taken_for_successes():
    with pytest.raises(UserError, match="solved_return"):
        play(uedlab.Curriculum(ranges=SQUARE), lambda u, v: 70, 1)


def test_the_logs_and_the_report_show_a_range_as_it_widens():
    flags = {"env_name": "Pendulum-v1", "level_ranges": "{g: [5.0, 15.0]}", "max_episode_steps": 2}
    flags |= {"solved_return": -100, "adr_queue_size": 3, "screenshot_interval": 0}
    run = uedlab.train(**tiny("adr", **flags), num_workers=1, log_dir="logs")
    first, *_, last = run.history
    assert (
        last["range_low:g"]
        < first["range_low:g"]
        <= 10
        <= first["range_high:g"]
        < last["range_high:g"]
    )
    assert "How the ranges widened" in uedlab.report(run.path).read_text()
    with pytest.raises(UserError, match="Give --solved_return"):
        uedlab.train(**tiny("doraemon", **flags | {"solved_return": None}), log_dir="logs")


def test_doraemon_spreads_its_updates_over_a_budget_that_is_raised():
    flags = {"env_name": "Pendulum-v1", "level_ranges": "{g: [5.0, 15.0]}", "max_episode_steps": 1}
    flags |= {"solved_return": -100, "screenshot_interval": 0, "num_workers": 1, "num_steps": 25}
    place = {"log_dir": "logs", "xpid": "run"}
    uedlab.train(**tiny("doraemon", **flags, num_env_steps=400), doraemon_updates=3, **place)
    run = uedlab.train(**place, checkpoint=True, num_env_steps=800)
    highs = [row["range_high:g"] for row in run.history]
    # Each quarter of the budget brings an update: at first every cycle, and then every other one.
    assert (np.diff(highs[:8]) > 0).tolist() == [True, True, True, False, False, True, False]
