"""From what `--expert` says to an expert."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from uedlab.algos.policies import FunctionPolicy, LanePolicy, RandomPolicy
from uedlab.demos.experts import sb3, zoo
from uedlab.demos.experts.base import Oracle, network_in
from uedlab.demos.experts.catalog import experts
from uedlab.demos.fingerprints import digest, of_function
from uedlab.demos.formats.hugging_face import HUB
from uedlab.demos.settings import ExpertSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import VectorEnv
from uedlab.runs.folder import RunFolder
from uedlab.runs.policy import Policy, load_policy
from uedlab.util.errors import UserError, unknown
from uedlab.util.files import expand

HUMAN = "human"


@dataclass(frozen=True)
class Choice:
    name: str
    # The same for the same weights or code, wherever they lie and whatever they are called.
    fingerprint: str
    build: Callable[[Domain, VectorEnv], LanePolicy]
    # The settings of the environment that it is meant for, as far as they are known.
    environment: Mapping[str, Any] = field(default_factory=dict)
    threshold: float | None = None
    # Those of `ExpertSettings` that this kind of expert follows.
    follows: tuple[str, ...] = ()


def choose(
    source: Any, options: ExpertSettings, log_dir: str, algorithm: str | None = None
) -> Choice:
    if isinstance(source, Policy):
        weights = source.network.state_dict()
        build = partial(_student, source, options.greedy)
        return Choice("a policy", digest(weights), build, source.settings, follows=("greedy",))
    if callable(source):
        name = getattr(source, "__name__", "a function")
        return Choice(
            name, of_function(source), lambda _, env: FunctionPolicy(source, env.observation_space)
        )
    name = os.fspath(source)
    if name == "random":
        return Choice(name, name, lambda _, env: RandomPolicy(env.action_space))
    if name == "oracle":
        return Choice(name, name, _oracle)
    if name in experts:
        entry = experts[name]
        found = choose(entry.source, options, log_dir, entry.algorithm)
        environment = {**found.environment, "env_name": entry.env_name}
        return replace(found, name=name, environment=environment, threshold=entry.threshold)
    if RunFolder.is_meant_by(name, log_dir):
        run = RunFolder.found(name, log_dir)
        policy = load_policy(run.path, options.expert_checkpoint)
        follows = ("greedy", "expert_checkpoint")
        return replace(choose(policy, options, log_dir), name=run.path.name, follows=follows)
    path = expand(name)
    for file in (path, path.with_name(f"{path.name}.zip")):
        if file.is_file():
            return _of_sb3(file.name, zoo.on_disk(file), options, algorithm)
    is_repo = re.fullmatch(r"\w[\w-]*/[\w-]+", name) and not path.parent.is_dir()
    if is_repo or name.startswith(HUB):
        return _of_sb3(name, zoo.on_hub(name), options, algorithm)
    if os.sep in name or name.endswith(".zip"):
        raise UserError(f"--expert: there is no run or file {path}.")
    raise unknown("expert", name, ["oracle", "random", HUMAN, *experts])


def _of_sb3(
    name: str, model: zoo.SavedModel, options: ExpertSettings, algorithm: str | None
) -> Choice:
    build = partial(sb3.load, model, options, algorithm)
    follows = ("greedy", "trust_pickle")
    return Choice(name, sb3.fingerprint(model), build, model.environment, follows=follows)


def _student(policy: Policy, greedy: bool, domain: Domain, env: VectorEnv) -> LanePolicy:
    if not policy.network.can_play(env.observation_space, env.action_space):
        raise UserError(
            f"the expert cannot play {domain.env_id}: its observations or actions differ from "
            f"those of {policy.settings.get('env_name')}."
        )
    return network_in(env, policy.network, greedy)


def _oracle(domain: Domain, env: VectorEnv) -> LanePolicy:
    if not domain.has_oracle:
        raise UserError(f"{domain.env_id} has no oracle. Give a trained expert, random or human.")
    return Oracle(env)
