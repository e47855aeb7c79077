"""A curriculum around a vector env of Stable-Baselines3."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uedlab.sampling.curriculum import Curriculum
from uedlab.sampling.lanes import ID_KEY, LIVES, Delivery, Lanes, Outcome, refuse_lives
from uedlab.sampling.single_envs import RUN, TAG, Apply, Errand, tags
from uedlab.util.errors import UserError, needs_extra

with needs_extra("CurriculumVecEnv", "stable-baselines3"):
    from stable_baselines3.common import vec_env
    from stable_baselines3.common.callbacks import BaseCallback

Score = Callable[[Any], ArrayLike]


def positive_value_loss(buffer: Any) -> np.ndarray:
    """(T, N) the positive advantages in one of Stable-Baselines3's rollout buffers."""
    return buffer.advantages.clip(min=0)


class _Delegating(vec_env.VecEnv):
    """A wrapper in all but its class. SB3 expects a test env to have a twin of every
    `VecEnvWrapper` around the training env, and a test env has no curriculum."""

    def __init__(self, venv: vec_env.VecEnv) -> None:
        self.venv = venv
        super().__init__(venv.num_envs, venv.observation_space, venv.action_space)

    def __getattr__(self, name: str) -> Any:
        if name == "venv":
            raise AttributeError(name)
        return getattr(self.venv, name)

    @property
    def unwrapped(self) -> vec_env.VecEnv:
        return self.venv.unwrapped

    step_async = vec_env.VecEnvWrapper.step_async
    seed = vec_env.VecEnvWrapper.seed
    close = vec_env.VecEnvWrapper.close
    render = vec_env.VecEnvWrapper.render
    get_images = vec_env.VecEnvWrapper.get_images
    has_attr = vec_env.VecEnvWrapper.has_attr
    get_attr = vec_env.VecEnvWrapper.get_attr
    set_attr = vec_env.VecEnvWrapper.set_attr
    env_method = vec_env.VecEnvWrapper.env_method
    env_is_wrapped = vec_env.VecEnvWrapper.env_is_wrapped


class CurriculumVecEnv(_Delegating):
    """`CurriculumWrapper` for Stable-Baselines3.

    Each step's `infos[lane]["curriculum_id"]` holds the id that was played.

    Args:
        venv: A `DummyVecEnv` or `SubprocVecEnv`, with or without a `VecMonitor`. Other wrappers,
            such as `VecNormalize`, go outside this one.
        curriculum: Picks the ids and gets the feedback.
        task_option: Ids go to `reset(options={task_option: id})`. With None they go to
            `reset(seed=id)`. A curriculum with `generate` or `ranges` sends the level in place of
            the id, by default as `options["level"]`.
        apply: In place of an option, `apply(env, **level)` sets a level's values on one env before
            its reset. An id, or a level that is not a dict, is passed whole: `apply(env, level)`.
        feedback: With "outcomes" each episode is reported as it ends. With "scores" you give
            `score_callback()` to `learn`.
        outcome: A function from an episode's return and its last `info` to its outcome. The default
            is `info["is_success"]` or `info["success"]` if the env gives one, or else the return.

    Raises:
        UserError: `venv` cannot reset single lanes safely, or the arguments do not agree.
    """

    def __init__(
        self,
        venv: vec_env.VecEnv,
        curriculum: Curriculum,
        *,
        task_option: str | None = None,
        apply: Apply | None = None,
        feedback: str = "outcomes",
        outcome: Outcome | None = None,
    ) -> None:
        _require_resettable(venv)
        refuse_lives(venv.env_method("has_wrapper_attr", LIVES))
        super().__init__(venv)
        self.curriculum = curriculum
        self._lanes = Lanes(curriculum, self.num_envs, feedback, outcome)
        self._delivery = Delivery(curriculum, task_option, apply, self._dispatch)
        for lane, tag in enumerate(tags(self.num_envs, apply)):
            venv.set_attr(TAG, tag, lane)

    @property
    def ids(self) -> np.ndarray:
        """(N,) the id of the episode that each lane's latest observation is from."""
        return self._lanes.ids.copy()

    def set_options(self, options: list[dict] | dict | None = None) -> None:
        """Keep options for the next `reset`: one dict, or one for each lane."""
        vec_env.VecEnv.set_options(self, options)
        self.venv.set_options(options)

    def reset(self) -> Any:
        """Start a new episode in every lane.

        Returns:
            The observations.

        Raises:
            UserError: An env ignores its levels or ids, which the first reset tries out.
        """
        lanes = np.ones(self.num_envs, bool)
        self._lanes.begin(lanes)
        self._delivery.check_once(self._lanes.ids, self._options)
        observations = self.venv.reset()
        self._start(lanes, observations, self._options)
        self.set_options(None)
        return observations

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict]]:
        """Finish a step, and return the observations, rewards, dones and infos."""
        observations, rewards, dones, infos = self.venv.step_wait()
        played = self._lanes.record(rewards, dones, infos.__getitem__)
        if dones.any():
            self._lanes.begin(dones)
            self._start(dones, observations, [{}] * self.num_envs)
        infos = [info | {ID_KEY: played.item(lane)} for lane, info in enumerate(infos)]
        return observations, rewards, dones, infos

    def update_scores(self, scores: ArrayLike) -> None:
        """Score the steps since the last call. An episode's score is the mean over its steps.

        Args:
            scores: (T, N), a row for each step.

        Raises:
            UserError: The shape is wrong or a score is not finite. Nothing has changed then.
        """
        self._lanes.update_scores(scores)

    def skip_scores(self) -> None:
        """Leave the steps since the last `update_scores` unscored, as after a warm-up."""
        self._lanes.skip_scores()

    def score_callback(self, score: Score = positive_value_loss) -> BaseCallback:
        """A callback that calls `update_scores` after each rollout of PPO or A2C.

        Args:
            score: A function from the model's rollout buffer to (T, N) scores. The default is the
                positive part of the advantages.

        Returns:
            The callback, for `model.learn(..., callback=...)`.

        Raises:
            UserError: The wrapper was not made with `feedback="scores"`.
        """
        self._lanes.require_scores()
        return _ScoreRollouts(self, score)

    def _start(self, starting: np.ndarray, observations: Any, options: list[dict]) -> None:
        """Reset these lanes on their ids, and write what they see into `observations`."""
        base = self.venv.unwrapped
        lanes = np.flatnonzero(starting).tolist()
        self._delivery.apply(self._lanes.ids, lanes)
        self.reset_infos = base.reset_infos = list(base.reset_infos)
        for lane in lanes:
            level_id = self._lanes.ids.item(lane)
            keywords: dict[str, Any] = {"seed": level_id if self._delivery.is_by_seed else None}
            given = options[lane] | self._delivery.options_for(level_id)
            if given:
                keywords["options"] = given
            [(first, self.reset_infos[lane])] = base.env_method("reset", indices=lane, **keywords)
            _write(observations, lane, first)

    def _dispatch(self, errand: Errand, arguments: Mapping[int, Sequence[Any]]) -> list[Any]:
        return self.venv.env_method(RUN, errand, arguments, indices=list(arguments))


class _ScoreRollouts(BaseCallback):
    def __init__(self, envs: CurriculumVecEnv, score: Score) -> None:
        super().__init__()
        self._envs = envs
        self._score = score

    def _init_callback(self) -> None:
        if not hasattr(self.model, "rollout_buffer"):
            name = type(self.model).__name__
            raise UserError(f'{name} has no rollouts to score. Use feedback="outcomes".')

    def _on_rollout_start(self) -> None:
        self._envs.skip_scores()  # an earlier `learn` may have stopped within a rollout

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        self._envs.update_scores(self._score(self.model.rollout_buffer))


def _require_resettable(venv: vec_env.VecEnv) -> None:
    while isinstance(venv, vec_env.VecMonitor):
        venv = venv.venv
    name = type(venv).__name__
    if isinstance(venv, vec_env.VecEnvWrapper):
        raise UserError(
            f"{name} would miss the resets of single envs. Put it outside: "
            f"{name}(CurriculumVecEnv(venv, curriculum))."
        )
    if not isinstance(venv, vec_env.DummyVecEnv | vec_env.SubprocVecEnv):
        raise UserError(
            f"CurriculumVecEnv needs a DummyVecEnv or SubprocVecEnv, not {name}. Use make_vec_env, "
            "CurriculumWrapper for Gymnasium, or call the curriculum's sample and update yourself."
        )


def _write(batch: Any, lane: int, observation: Any) -> None:
    if isinstance(batch, np.ndarray):
        batch[lane] = observation
    else:
        for key in batch if isinstance(batch, dict) else range(len(batch)):
            batch[key][lane] = observation[key]
