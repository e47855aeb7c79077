"""A curriculum around a Gymnasium vector env."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import vector as wrappers
from numpy.typing import ArrayLike

from uedlab.sampling.curriculum import Curriculum
from uedlab.sampling.lanes import ID_KEY, LIVES, NO_EPISODE, Delivery, Lanes, Outcome, refuse_lives
from uedlab.sampling.single_envs import RUN, TAG, Apply, tags
from uedlab.util.errors import UserError

Info = dict[str, Any]
# These keep nothing from step to step, so resetting some lanes through them does no harm.
_STATELESS = (
    wrappers.TransformAction,
    wrappers.TransformObservation,
    wrappers.TransformReward,
    wrappers.VectorizeTransformAction,
    wrappers.VectorizeTransformObservation,
    wrappers.VectorizeTransformReward,
)
_OF_THE_ENDED_EPISODE = ("final_obs", "_final_obs", "final_info", "_final_info")


class CurriculumWrapper(VectorWrapper):
    """Starts every episode on an id that a curriculum picks, and tells it how the episode went.

    The env keeps its autoreset mode. After each of its own resets the wrapper resets that lane
    again, on the chosen id. Each step's `info["curriculum_id"]` holds the ids that were played,
    with -1 for a step that only resets.

    Args:
        envs: A `SyncVectorEnv` or `AsyncVectorEnv`. Vector wrappers that keep state, such as
            `RecordEpisodeStatistics`, go outside this one.
        curriculum: Picks the ids and gets the feedback.
        task_option: Ids go to `reset(options={task_option: id})`. With None they go to
            `reset(seed=id)`. A curriculum with `generate` or `ranges` sends the level in place of
            the id, by default as `options["level"]`.
        apply: In place of an option, `apply(env, **level)` sets a level's values on one env before
            its reset. An id, or a level that is not a dict, is passed whole: `apply(env, level)`.
        feedback: With "outcomes" each episode is reported as it ends. With "scores" you call
            `update_scores` after each rollout.
        outcome: A function from an episode's return and its last `info` to its outcome. The default
            is `info["is_success"]` or `info["success"]` if the env gives one, or else the return.

    Raises:
        UserError: `envs` cannot reset single lanes safely, or the arguments do not agree.

    Examples:
        >>> import gymnasium, uedlab
        >>> envs = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="sync")
        >>> envs = uedlab.CurriculumWrapper(envs, uedlab.Curriculum(200, seed=0))
        >>> observations, info = envs.reset()
        >>> envs.ids.shape
        (4,)
    """

    def __init__(
        self,
        envs: VectorEnv,
        curriculum: Curriculum,
        *,
        task_option: str | None = None,
        apply: Apply | None = None,
        feedback: str = "outcomes",
        outcome: Outcome | None = None,
    ) -> None:
        base = _resettable_base(envs)
        refuse_lives(base.call("has_wrapper_attr", LIVES))
        super().__init__(envs)
        self.curriculum = curriculum
        self._lanes = Lanes(curriculum, self.num_envs, feedback, outcome)
        self._delivery = Delivery(curriculum, task_option, apply, partial(base.call, RUN))
        base.set_attr(TAG, tags(self.num_envs, apply))
        # The metadata's mode is not to be trusted: envs of one class share that dict.
        self._mode = base.autoreset_mode
        # The lanes that the env will reset on its next step.
        self._due = np.zeros(self.num_envs, bool)
        # Without shared memory, Gymnasium's workers do that even if they were reset meanwhile.
        self._reset_clears_due = getattr(base, "shared_memory", True)

    @property
    def ids(self) -> np.ndarray:
        """(N,) the id of the episode that each lane's latest observation is from."""
        return self._lanes.ids.copy()

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Start new episodes. Those that this cuts short give no feedback.

        Args:
            seed: Seeds the envs as usual. Where ids are seeds they take its place, and
                the curriculum's own seed makes the run repeatable.
            options: Passed on. `options["reset_mask"]`, (N,) booleans, picks the lanes.

        Returns:
            The observations and the info.

        Raises:
            UserError: An env ignores its levels or ids, which the first reset tries out. Or the
                mask picks no lane, or leaves out one that has never been reset.
        """
        options = dict(options or {})
        starting = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if starting.dtype != bool or starting.shape != (self.num_envs,) or not starting.any():
            raise UserError(f"reset_mask must be {self.num_envs} booleans, at least one true.")
        if not starting.all():
            self._require_reset()
        observations, info = self._start(starting, {}, seed, options)
        if self._reset_clears_due:
            self._due &= ~starting
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        """Step every lane, as the env inside would.

        Args:
            actions: One for each lane.

        Returns:
            The observations, rewards, terminations, truncations and info.
        """
        self._require_reset()
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        dones = terminated | truncated
        same_step = self._mode == AutoresetMode.SAME_STEP
        last = info.get("final_info", {}) if same_step else info
        self._lanes.pause(self._due)
        played = self._lanes.record(rewards, dones, lambda lane: _of_lane(last, lane))
        starting = dones if same_step else self._due
        if self._mode == AutoresetMode.NEXT_STEP:
            self._due = dones
        if starting.any():
            observations, info = self._start(starting, info, None, {})
        info |= {ID_KEY: played, f"_{ID_KEY}": played != NO_EPISODE}
        return observations, rewards, terminated, truncated, info

    def update_scores(self, scores: ArrayLike) -> None:
        """Score the steps since the last call. An episode's score is the mean over its steps.

        An episode that spans several rollouts is reported when it ends.

        Args:
            scores: (T, N), a row for each call of `step`. The positive part of the advantages
                gives PLR's positive value loss.

        Raises:
            UserError: The shape is wrong or a score is not finite. Nothing has changed then.
        """
        self._lanes.update_scores(scores)

    def skip_scores(self) -> None:
        """Leave the steps since the last `update_scores` unscored, as after a warm-up."""
        self._lanes.skip_scores()

    def _require_reset(self) -> None:
        if self._lanes.ids[0] == NO_EPISODE:
            raise UserError("reset every env first, by calling reset() on the CurriculumWrapper.")

    def _start(
        self, starting: np.ndarray, info: Info, seed: Any, options: Info
    ) -> tuple[Any, Info]:
        """Reset the lanes of a mask on new ids. Returns all observations, and `info` updated."""
        is_first = self._lanes.ids[0] == NO_EPISODE
        self._lanes.begin(starting)
        ids = self._lanes.ids
        lanes = np.flatnonzero(starting).tolist()
        delivery = self._delivery
        delivery.check_once(ids, [options] * self.num_envs)
        delivery.apply(ids, lanes)
        if delivery.is_by_seed:
            seed = ids.tolist()

        resets = [(starting, options)]
        if delivery.option is not None:  # all lanes of one reset would share one dict of options
            resets = [
                (np.arange(self.num_envs) == lane, options | delivery.options_for(ids.item(lane)))
                for lane in lanes
            ]
            if is_first:  # a masked reset needs an observation from every other lane
                self.env.reset(seed=seed, options=options | delivery.options_for(ids.item(0)))
        for mask, given in resets:
            observations, fresh = self.env.reset(seed=seed, options={**given, "reset_mask": mask})
            info = _overlay(info, fresh, mask)
        return observations, info


def _resettable_base(envs: VectorEnv) -> SyncVectorEnv | AsyncVectorEnv:
    while isinstance(envs, VectorWrapper):
        if not isinstance(envs, _STATELESS):
            name = type(envs).__name__
            raise UserError(
                f"resetting single envs could corrupt the state of {name}. Put it outside: "
                f"{name}(CurriculumWrapper(envs, curriculum))."
            )
        envs = envs.env
    if not isinstance(envs, SyncVectorEnv | AsyncVectorEnv):
        raise UserError(
            f"CurriculumWrapper needs a SyncVectorEnv or AsyncVectorEnv, not {type(envs).__name__}."
            ' Use gymnasium.make_vec(..., vectorization_mode="sync"), CurriculumVecEnv for '
            "Stable-Baselines3, or call the curriculum's sample and update yourself."
        )
    return envs


def _of_lane(info: Info, lane: int) -> Info:
    return {
        key: _of_lane(value, lane) if isinstance(value, dict) else value[lane]
        for key, value in info.items()
        if f"_{key}" in info and info[f"_{key}"][lane]
    }


def _overlay(info: Info, fresh: Info, mask: np.ndarray) -> Info:
    """`info`, with all that it says of these lanes' new episodes replaced by `fresh`."""
    merged = fresh | info
    for key, old in info.items():
        if key in _OF_THE_ENDED_EPISODE:
            continue
        if isinstance(old, dict):
            merged[key] = _overlay(old, fresh.get(key, {}), mask)
        else:
            new = fresh[key] if key in fresh else np.zeros_like(old)
            merged[key] = np.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new, old)
    return merged
