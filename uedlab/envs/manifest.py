"""What a domain registers: its ids, presets, suites and known scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from uedlab.config.recipes import read_recipe
from uedlab.envs.domain import Domain
from uedlab.util.sections import Section, Settings, Values

Metric = Literal["solved_rate", "return"]
REPLAY_PAPER = "Jiang et al., 2021"
ACCEL_PAPER = "Parker-Holder et al., 2022"


@dataclass(frozen=True)
class Reference:
    """What a preset is known to score on a suite. `eval` prints it beside a run's own score."""

    preset: str
    suite: str
    # One mean over the suite per training seed, with sampled actions.
    scores: Sequence[float]
    source: str
    budget: str = "its whole budget"
    metric: Metric = "solved_rate"
    published: bool = True


def references(
    scores: Mapping[str, Sequence[float]],
    suite: str,
    source: str,
    budget: str,
    metric: Metric = "solved_rate",
) -> list[Reference]:
    """Published scores on a suite, by preset, as `Reference`s."""
    return [Reference(preset, suite, own, source, budget, metric) for preset, own in scores.items()]


@dataclass(frozen=True)
class WorstCaseSet:
    """The levels of `eval --cvar`. They are the same for every run, whatever it trained on."""

    # Its rules apply, and by default its generator does, with default settings.
    env_id: str
    size: int
    # Instead: `(count, rng) -> levels`, or "module:function".
    generate: Any = None
    # Whether levels are judged by return, not success.
    by_return: bool = False


@dataclass(frozen=True)
class Manifest:
    """What is known of a domain without importing it. `register` takes one.

    Attributes:
        name: The domain's name.
        env_ids: The ids that it serves.
        domain: A `Domain` subclass, or `"module:Class"` to import it on first use.
        settings: A `Section`, whose fields become flags.
        networks: By name, a `Network` subclass or `"module:Class"`. The first is the default.
        teacher_networks: The same, for the teacher in the design env.
        suites: The env ids of each benchmark, by its name.
        eval_env_ids: What `eval` plays by default, in place of the training id.
        test_env_ids: What tests during training play.
        presets: The YAML file of each preset, by its name.
        references: Known scores, which `eval` prints beside a run's own.
        is_default: Whether its first id is what `train` uses when no id is given.
        commands: For each `uedlab` subcommand that it adds, a `"module:function"` that takes the
            words after it, and a line of help.
        other_ids: Gives more ids that it takes, if no other domain has them.
        tests_on_own_id: Whether, without `test_env_ids`, tests during training play the training
            id.
        id_prefix: It also takes every id that starts with this, and checks it when the domain is
            made.
        keys: A person's controls, as `key=action` pairs. The key `none` stands for no key, and
            makes play run in real time.
        worst_case: The levels of `eval --cvar`.
        metric: What reports compare by default.
        best_return: The return from which a report's optimality gap is 0.
        pretrained: By name, a run folder that ships with the domain as `pretrained:<name>`.
        choose_network: Names a new student's network, if the first of `networks` does not suit
            every id.
        choose_values: Gives values for settings that a new run has left at None, so that it stores
            them.
        recipes: YAML files that change the general recipe for this domain. The first applies.
        choose_recipe: Names another of them, by its file's stem, for an id that it does not suit.
    """

    name: str
    env_ids: Sequence[str]
    domain: str | Callable[[str, Settings], Domain]
    settings: type[Section] | None = None
    networks: Mapping[str, Any] = field(default_factory=dict)
    teacher_networks: Mapping[str, Any] = field(default_factory=dict)
    suites: Mapping[str, Sequence[str]] = field(default_factory=dict)
    eval_env_ids: Sequence[str] = ()
    test_env_ids: Sequence[str] = ()
    presets: Mapping[str, Path] = field(default_factory=dict)
    references: Sequence[Reference] = ()
    is_default: bool = False
    commands: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    other_ids: Callable[[], Sequence[str]] = list
    tests_on_own_id: bool = False
    id_prefix: str | None = None
    keys: str | None = None
    worst_case: WorstCaseSet | None = None
    metric: Metric = "solved_rate"
    best_return: float | None = None
    pretrained: Mapping[str, Path] = field(default_factory=dict)
    choose_network: Callable[[Any], str] | None = None
    choose_values: Callable[[Any], Mapping[str, Any]] | None = None
    recipes: Sequence[Path] = ()
    choose_recipe: Callable[[Any], str] | None = None

    @property
    def all_presets(self) -> dict[str, Path | Values]:
        """Those that its recipes imply, and those in files, which outrank them."""
        presets: dict[str, Path | Values] = {}
        for file in self.recipes:
            presets |= read_recipe(Path(file)).presets
        return {**presets, **self.presets}
