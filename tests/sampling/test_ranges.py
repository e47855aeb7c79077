"""ADR, DORAEMON and mixed DR, with no learner."""

import json

import numpy as np
import pytest
from support import ROOT, tiny

import uedlab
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
    assert curriculum.tickets.rule.shapes.ravel() == pytest.approx([61.78, 61.78], abs=0.02)
    play(curriculum, lambda u: True, 9)
    assert curriculum.stats()["range_entropy"] == pytest.approx(0, abs=1e-6)


def test_doraemon_keeps_half_of_the_episodes_successful():
    curriculum = uedlab.Curriculum(ranges=SQUARE, rule="doraemon", seed=0)
    assert play(curriculum, lambda u, v: abs(u - 0.5) <= 0.1, 60) == pytest.approx(0.5, abs=0.06)
    of_u, of_v = curriculum.tickets.rule.shapes.T
    assert (of_u > 5).all() and (of_u < 7.5).all() and (of_v < 1.1).all()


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
