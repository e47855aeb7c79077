"""A curriculum over XLand-MiniGrid's rulesets (Nikulin et al., 2024). It needs `xminigrid`.

    uedlab train --plugin examples/xland_rulesets.py --env_name XLandRulesets-v0

A level is a ruleset: a goal, and the objects that lie about. Here it is to reach or to hold one
object among others, which the student must tell from the goal that it is shown. With a downloaded
benchmark, `generate` could be `xminigrid.load_benchmark("trivial-1m").sample_ruleset`.
"""

import jax
import jax.numpy as jnp
import xminigrid
from gymnasium import spaces
from xminigrid.core.constants import Colors, Tiles
from xminigrid.core.goals import AgentHoldGoal, AgentNearGoal
from xminigrid.core.rules import EmptyRule
from xminigrid.types import RuleSet

import uedlab

ENV, PARAMS = xminigrid.make("XLand-MiniGrid-R1-9x9")
PARAMS = PARAMS.replace(view_size=5, max_steps=60)
KINDS, COLOURS = (Tiles.BALL, Tiles.SQUARE, Tiles.KEY), (Colors.RED, Colors.GREEN, Colors.BLUE)
OBJECTS = jnp.array([[kind, colour] for kind in KINDS for colour in COLOURS], jnp.uint8)


def generate(key):
    tiles_key, goal_key = jax.random.split(key)
    tiles = jax.random.choice(tiles_key, OBJECTS, (4,))
    goals = AgentNearGoal(tile=tiles[0]).encode(), AgentHoldGoal(tile=tiles[0]).encode()
    goal = jnp.where(jax.random.bernoulli(goal_key), *goals)
    return RuleSet(goal=goal, rules=EmptyRule().encode()[None], init_tiles=tiles)


def mutate(key, ruleset):
    """Change one of the objects that are not the goal's."""
    place_key, tile_key = jax.random.split(key)
    place, tile = jax.random.randint(place_key, (), 1, 4), jax.random.choice(tile_key, OBJECTS)
    return ruleset.replace(init_tiles=ruleset.init_tiles.at[place].set(tile))


def observe(now):
    goal = now.state.goal_encoding[:3]
    return {"view": now.observation, "goal": goal.reshape(1, 3)}


def reset(key, ruleset):
    now = ENV.reset(PARAMS.replace(ruleset=ruleset), key)
    return observe(now), now


def step(key, now, action):
    now = ENV.step(PARAMS, now, action)
    info = {"is_success": now.reward > 0, "truncated": now.last() & (now.discount > 0)}
    return observe(now), now, now.reward, now.last(), info


uedlab.register_jax_env(
    "XLandRulesets-v0",
    generate=generate,
    mutate=mutate,
    reset=reset,
    step=step,
    action_space=spaces.Discrete(ENV.num_actions(PARAMS)),
    max_steps=PARAMS.max_steps,
    draw=lambda now: ENV.render(PARAMS, now),
)
