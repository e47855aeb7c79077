"""Pictures of a recorded episode: its stored frames, or its actions played again."""

from contextlib import closing

import numpy as np

from uedlab.demos.environment import domain_in_process, environment_for
from uedlab.demos.episodes import Demonstration, Episodes
from uedlab.envs.wrappers import Watch
from uedlab.models.inputs import is_image
from uedlab.util.errors import UserError, warn


def pictures_of(source: Episodes, index: int, resimulate: bool = False) -> list[np.ndarray]:
    episode = source[index]
    if episode.frames is not None and not resimulate:
        return list(episode.frames)
    if (episode.level is not None or episode.seed is not None) and source.environment:
        pictures, divergence = play_again(source, episode)
        if divergence is not None:
            warn(f"episode {index} diverges from its record at step {divergence}.")
        if pictures:
            return pictures
    for name, part in source.description.observation_space.items():
        if is_image(part) and episode.observations[name].shape[-1] == 3 and not resimulate:
            return list(episode.observations[name])
    raise UserError(
        f"{source.name} has no frames, and its episodes cannot be drawn again: that takes an "
        "environment that renders, and their levels or seeds."
    )


def play_again(source: Episodes, episode: Demonstration) -> tuple[list[np.ndarray], int | None]:
    """The pictures, and how many steps in the first observation or reward differs, if one does."""
    domain = domain_in_process(environment_for(None, {}, source.environment))
    pictures = list[np.ndarray]()
    if (level := episode.level) is None:
        level = domain.generate(1, np.random.default_rng(episode.seed))[0]
        if domain.reset_seed(level) is not None:
            level = level.astype(object)  # neither float64 nor int64 holds every 64-bit seed
            level[-1] = episode.seed
    with closing(Watch(domain.make_env(1), pictures.append)) as env:
        episode = episode.fitted_to(env.observation_space, env.action_space)
        seen, rewards = [env.reset(np.zeros(1, np.int64), level[None])], [0.0]
        for action in episode.actions:
            step = env.step(action[None])
            seen.append(step.observations)
            rewards.append(step.rewards[0])
    differs = ~np.isclose(rewards, np.append(0, episode.rewards), atol=1e-6)
    for name, recorded in episode.observations.items():
        now = np.concatenate([one[name] for one in seen])[: len(recorded)]
        differs[: len(now)] |= ~np.isclose(now, recorded, atol=1e-6).reshape(len(now), -1).all(
            axis=1
        )
    return pictures, int(differs.argmax()) if differs.any() else None
