"""Settings follow from facts alone, with no domain, env or network at hand."""

import pytest
import torch

import uedlab
from uedlab.config.facts import DomainFacts, MethodFacts
from uedlab.config.layers import Layer, Request
from uedlab.config.recipes import general_recipe
from uedlab.config.resolution import resolved_layers, values_of
from uedlab.runs.identity import train_sections

DR = MethodFacts("dr", {"dr": {}}, can_carry=True)


@pytest.fixture(autouse=True)
def _nothing_is_built(monkeypatch):
    def refuse(self, *_, **__):
        raise AssertionError(f"a {type(self).__name__} was built")

    train_sections()  # which imports the manifests
    for kind in (uedlab.Domain, uedlab.VectorEnv, torch.nn.Module):
        monkeypatch.setattr(kind, "__init__", refuse)


def resolved(facts=None, method=DR, preset=(), config=(), **flags):
    layers = [Layer("preset", dict(preset))] if preset else []
    request = Request(layers, Layer("config", dict(config)), Layer("flags", flags))
    domain = DomainFacts("unregistered", **facts or {})
    sections = train_sections()
    layers = resolved_layers(request, domain, method, general_recipe(), sections)
    return values_of(layers, sections)


def test_each_of_the_five_layers_outranks_those_before_it():
    facts = {"defaults": {"network": "own", "lr": 1.0}}
    assert (resolved(facts)["network"], resolved(facts)["clip_param"]) == ("own", 0.2)
    assert resolved(facts)["lr"] == 3e-3
    method = MethodFacts("dr", {"dr": {"lr": 2.0}}, can_carry=True)
    assert resolved(facts, method)["lr"] == 2
    assert resolved(facts, method, {"lr": 3.0})["lr"] == 3
    assert resolved(facts, method, {"lr": 3.0}, {"lr": 4.0})["lr"] == 4
    assert resolved(facts, method, {"lr": 3.0}, {"lr": 4.0}, lr=5.0)["lr"] == 5


@pytest.mark.parametrize(
    ("fact", "name", "without", "with_it"),
    [
        ("is_dense", "normalize_returns", False, True),
        ("is_slow", "ppo_epoch", 1, 4),
        ("has_own_networks", "familiarity_coef", 0.5, 0),
        ("has_only_seeds", "level_replay_prob", 0.3, 0),
    ],
)
def test_each_fact_has_its_effect(fact, name, without, with_it):
    auto = MethodFacts("auto", {"auto": {"level_replay_prob": 0.3}}, can_carry=True)
    assert resolved({}, auto)[name] == without
    assert resolved({fact: True}, auto)[name] == with_it
