"""Look at a domain once, and at a method, for the facts from which settings follow."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from gymnasium.spaces import Box

from uedlab.config.facts import DomainFacts, MethodFacts
from uedlab.config.layers import Layer, Request
from uedlab.config.recipes import Recipe, general_recipe, read_recipe
from uedlab.envs.domain import Domain
from uedlab.envs.registry import (
    default_env_id,
    make_domain,
    manifest_for,
    recipe_named,
    student_network_name,
)
from uedlab.envs.trial_record import is_dense, random_play
from uedlab.methods.registry import methods
from uedlab.models.inputs import find_codes
from uedlab.samplers.scores import scores
from uedlab.training.step_cost import step_seconds
from uedlab.util.sections import Sections, Values

# These recipes know nothing of the rewards beforehand.
_FOR_ANY_TASK = ("general", "gym")


def recipe_for(asked: Values) -> Recipe:
    """The recipe that suits the id which these flags name, or else the default id."""
    env_id = asked.get("env_name") or default_env_id()
    manifest = manifest_for(env_id)
    if manifest.choose_recipe:
        return recipe_named(manifest.choose_recipe(make_domain(env_id, asked)))
    return read_recipe(Path(manifest.recipes[0])) if manifest.recipes else general_recipe()


def inspect_method(name: str) -> MethodFacts:
    """What the registries say of the method of this name."""
    lineage = reversed(methods.lineage(name))
    return MethodFacts(
        name,
        defaults={ancestor: methods[ancestor].defaults for ancestor in lineage},
        can_carry=bool(methods[name].can_carry),
        whole_lane_scores=[
            score for score in scores if getattr(scores[score], "needs_whole_lanes", False)
        ],
    )


def inspect_domain(request: Request, recipe: Recipe | None, sections: Sections) -> DomainFacts:
    """Make the run's domain, and find those facts that this request depends on.

    Args:
        request: The preset, the config file and the flags.
        recipe: The run's recipe. Without one, only the domain's defaults are needed.
        sections: Every section of flags.

    Returns:
        The facts. Some may take a few steps of random play.
    """
    task = _task_of(request, recipe, sections)
    domain = make_domain(task["env_name"], task)
    if task.get("step_seconds") is None and _may_be_costly(domain, task, recipe):
        task["step_seconds"] = step_seconds(domain)
        if task["step_seconds"]:  # its trials may then be shorter
            domain = make_domain(task["env_name"], task)
    manifest = manifest_for(domain.env_id)
    facts = DomainFacts(manifest.name, _defaults_of(domain, task, request.is_trained))
    if recipe is None:
        return facts

    named = request.all_values.get("method")
    may_be_auto = "auto" in (methods.lineage(named) if named else recipe.methods)
    has_only_seeds = may_be_auto and not domain.suits_curricula and domain.restores
    runnable = (name for name in recipe.methods if _can_run(name, domain, has_only_seeds))
    return replace(
        facts,
        has_own_networks=bool(manifest.networks),
        is_dense=is_dense(domain) if recipe.name in _FOR_ANY_TASK else domain.dense_rewards,
        is_slow=domain.is_slow,
        has_only_seeds=has_only_seeds,
        runnable_methods=() if named else tuple(runnable),
        recipe_presets=manifest.all_presets.keys() - manifest.presets.keys(),
    )


def _task_of(request: Request, recipe: Recipe | None, sections: Sections) -> Values:
    """The id, its flags and the network. No fact bears on these, so they are known first."""
    task: Values = {"method": "dr"}
    if recipe:
        task["method"] = request.all_values.get("method") or recipe.first_method
        parts = [recipe.layer("student", sections), recipe.layer("levels", sections)]
        task |= Layer.merged([*parts, recipe.method_layer(task["method"], sections)])
    task |= request.all_values
    if task.get("max_core_minutes") and not task.get("num_workers"):
        task["num_workers"] = 1  # waiting workers would spend the budget, and spoil the timing
    task["env_name"] = task.get("env_name") or default_env_id()
    takes_general = task.get("recipe") == "general" or not manifest_for(task["env_name"]).networks
    if recipe and takes_general and not task.get("network"):
        task["network"] = "general"
    task["network"] = student_network_name(task["env_name"], task)
    return task


def _may_be_costly(domain: Domain, task: Values, recipe: Recipe | None) -> bool:
    """Whether to time the steps. Other recipes know their domain, and a resumed run has chosen."""
    if recipe is None:
        return False
    return bool(task.get("max_core_minutes")) or (domain.is_slow and recipe.name in _FOR_ANY_TASK)


def _can_run(method: str, domain: Domain, has_only_seeds: bool) -> bool:
    if method == "auto" and not (domain.suits_curricula or has_only_seeds):
        return False
    return all(domain.has(part) for part in methods[method].needs)


def _defaults_of(domain: Domain, task: Values, is_trained: bool) -> Values:
    manifest = manifest_for(domain.env_id)
    tests = manifest.test_env_ids or ([domain.env_id] if manifest.tests_on_own_id else [])
    defaults: Values = {
        "env_name": domain.env_id,
        "network": task["network"],
        "test_env_names": ",".join(tests),
    }
    defaults |= {name: task[name] for name in ("num_workers", "step_seconds") if name in task}
    if manifest.choose_values:
        defaults |= manifest.choose_values(domain)
    if is_trained:  # such a student goes on reading what it learned to
        defaults.pop("coded_observations", None)
    if task["network"] == "general":
        defaults["normalize_observations"] = True
        if task.get("coded_observations") is None:
            # What the domain knows of its codes outranks what random play finds.
            known = json.loads(defaults.get("coded_observations", "{}"))
            defaults["coded_observations"] = json.dumps(_codes_in_play(domain) | known)
    return defaults


def _codes_in_play(domain: Domain) -> Values:
    with closing(domain.make_env(1)) as env:
        space = env.observation_space
    # Only arrays of whole numbers can hold codes, so no other env is played for them.
    if not any(isinstance(part, Box) and part.dtype.kind != "f" for part in space.values()):
        return {}
    return json.loads(find_codes(space, random_play(domain).observations))
