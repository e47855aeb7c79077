"""The quick paths of collecting, held against the plain ones."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import close

from uedlab.algos.actor import Actor, NativeActor, quickest_actor
from uedlab.models.general import General
from uedlab.models.normalizer import Normalizer, NormalizerFeed
from uedlab.models.towers import FittedTowers
from uedlab.native import choose, frozen_weights, using
from uedlab.training.resolve import resolve
from uedlab.util.ranks import ALONE

VECTOR = spaces.Box(-np.inf, np.inf, (3,), np.float64)
TILES = spaces.Box(0, 300, (2,), np.int64)
CHOICES = spaces.Discrete(3)
LANES = 5


def student(parts, actions=CHOICES, kind=General, **flags):
    flags = {"env_name": "Sokoban-9-v0", "network_width": 8, "recurrent_hidden_size": 8} | flags
    settings = resolve(
        {"coded_observations": "{}", "normalize_observations": True} | flags
    ).settings
    return kind(spaces.Dict(parts), actions, settings)


def observations_at(network, t):
    """At step 2 there is an outlier, and a code that is not listed."""
    rng = np.random.default_rng(t)
    parts = {
        "vector": rng.normal(5, 1000 if t == 2 else 2, (LANES, 3)),
        "tiles": rng.integers(2, size=(LANES, 2)) * (256 if t == 2 else 1),
    }
    return {name: parts[name] for name in network.observation_space}


def play(make_actor, network):
    rng = np.random.default_rng(0)
    actor = make_actor(network, observations_at(network, 0))
    first_state = actor.hidden_state
    arrays = []
    for t in range(1, 5):
        inputs, *outputs = actor.act(rng)
        arrays += [*inputs.values(), *outputs]
        actor.observations = observations_at(network, t)
        actor.value_later(np.array([t]))
        actor.restart(np.array([t]), actor.seen(np.array([0])))
    return type(actor), [*arrays, first_state, actor.hidden_state, actor.later_values()]


@pytest.mark.parametrize(
    ("parts", "actions", "flags"),
    [
        ({"vector": VECTOR}, CHOICES, {"recurrent_agent": False, "familiarity_coef": 0}),
        ({"vector": VECTOR, "tiles": TILES}, CHOICES, {"coded_observations": '{"tiles":[[0,1]]}'}),
        (
            {"vector": VECTOR},
            spaces.Box(-2, 2, (2,)),
            {"recurrent_agent": False, "familiarity_coef": 0, "history": 2},
        ),
    ],
    ids=["no memory", "a core and codes", "remembered actions"],
)
def test_a_native_actor_gives_exactly_what_the_plain_one_does(parts, actions, flags):
    network = student(parts, actions, **flags)
    network.normalizer.update(observations_at(network, 0))
    with using(choose("network", [network])), frozen_weights():
        kind, quick = play(quickest_actor, network)
        _, plain = play(Actor, network)
    assert kind is NativeActor
    for ours, theirs in zip(quick, plain, strict=True):
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


def test_a_networks_own_choice_is_not_passed_over():
    class Stubborn(General):
        def choose(self, policy, rng):
            return np.full(len(policy), 2)

    network = student({"vector": VECTOR}, kind=Stubborn)
    with using(choose("network", [network])), frozen_weights():
        decision = quickest_actor(network, observations_at(network, 0)).act(None)
    assert decision.actions.tolist() == [2] * LANES


def test_one_vector_is_prepared_as_any_other():
    network = student({"vector": VECTOR}, normalize_observations=False)
    seen = observations_at(network, 0)
    [(name, rows)] = FittedTowers.prepare(network, seen).items()
    np.testing.assert_array_equal(network.prepare(seen)[name], rows, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_standardising_is_numpys(dtype):
    rng = np.random.default_rng(0)
    rows = rng.normal(1e4, 30, (LANES, 3)).astype(dtype)
    rows[0, 0] = np.nan
    arguments = rows, rows[1].copy(), rng.random(3, np.float32)
    scores, largest = choose("network").standardized(*arguments)
    plain_scores, plain_largest = choose("none").standardized(*arguments)
    np.testing.assert_array_equal(scores, plain_scores, strict=True)
    assert largest == plain_largest == np.nanmax(abs(scores))


def test_a_normaliser_gets_every_step_at_first_and_then_one_in_eight():
    normalizer = Normalizer({"vector": VECTOR})
    steps = np.random.default_rng(0).normal(3, 2, (170, 64, 3))
    feed = NormalizerFeed(normalizer, 64, ALONE)
    for rows in steps:
        feed.offer({"vector": rows})
    feed.flush()
    counted = np.concatenate([*steps[:64], *steps[64::8]])
    assert normalizer.count == len(counted)
    scores = normalizer({"vector": torch.tensor(counted)})["vector"]
    close(scores, (counted - counted.mean(axis=0)) / counted.std(axis=0))
