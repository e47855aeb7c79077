"""A curriculum around a vector env of Stable-Baselines3."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uedlab.sampling.curriculum import Curriculum
from uedlab.sampling.lanes import (
    ID_KEY,
    LIVES,
    NO_EPISODE,
    Lanes,
    Outcome,
    refuse_lives,
    require_seeded,
)
from uedlab.util.errors import UserError, needs_extra

with needs_extra("CurriculumVecEnv", "stable-baselines3"):
    from stable_baselines3.common import vec_env
    from stable_baselines3.common.callbacks import BaseCallback

Score = Callable[[Any], ArrayLike]


def positive_value_loss(buffer: Any) -> np.ndarray:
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

    step_async, seed = vec_env.VecEnvWrapper.step_async, vec_env.VecEnvWrapper.seed
    close, render = vec_env.VecEnvWrapper.close, vec_env.VecEnvWrapper.render
    get_images, has_attr = vec_env.VecEnvWrapper.get_images, vec_env.VecEnvWrapper.has_attr
    get_attr, set_attr = vec_env.VecEnvWrapper.get_attr, vec_env.VecEnvWrapper.set_attr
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
            `reset(seed=id)`. A curriculum with `generate` sends the level in place of the id, by
            default as `options["level"]`.
        feedback: With "outcomes" each episode is reported as it ends. With "scores" you give
            `score_callback()` to `learn`.
        outcome: A function from an episode's return and its last `info` to its outcome. The default
            is `info["is_success"]` if the env gives it, and otherwise the return.

    Raises:
        UserError: `venv` cannot reset single lanes safely, or the arguments do not agree.
    """

    def __init__(
        self,
        venv: vec_env.VecEnv,
        curriculum: Curriculum,
        *,
        task_option: str | None = None,
        feedback: str = "outcomes",
        outcome: Outcome | None = None,
    ) -> None:
        _require_resettable(venv)
        refuse_lives(venv.env_method("has_wrapper_attr", LIVES))
        super().__init__(venv)
        self.curriculum = curriculum
        self._lanes = Lanes(curriculum, self.num_envs, task_option, feedback, outcome)

    @property
    def ids(self) -> np.ndarray:
        """(N,) the id of the episode that each lane's latest observation is from."""
        return self._lanes.ids.copy()

    def set_options(self, options: list[dict] | dict | None = None) -> None:
        """Keep options for the next `reset`: one dict, or one for each lane."""
        vec_env.VecEnv.set_options(self, options)
        self.venv.set_options(options)

    def reset(self) -> Any:
        """Start a new episode in every lane, and return the observations."""
        observations = self.venv.reset()
        self._start(np.ones(self.num_envs, bool), observations, self._options)
        self.set_options(None)
        return observations

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict]]:
        """Finish a step, and return the observations, rewards, dones and infos."""
        observations, rewards, dones, infos = self.venv.step_wait()
        played = self._lanes.record(rewards, dones, infos.__getitem__)
        if dones.any():
            self._start(dones, observations, [{}] * self.num_envs)
        infos = [info | {ID_KEY: one} for info, one in zip(infos, played.tolist(), strict=True)]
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
        """Reset these lanes on new ids, and write what they see into `observations`."""
        is_first, base = self._lanes.ids[0] == NO_EPISODE, self.venv.unwrapped
        self._lanes.begin(starting)
        if is_first and self._lanes.option is None:
            given = {"seed": self._lanes.ids.item(0)} | (
                {"options": options[0]} if options[0] else {}
            )
            require_seeded(
                lambda: (
                    base.env_method("reset", indices=0, **given)[0][0],
                    base.get_attr("np_random_seed", 0),
                ),
                self._lanes.ids[:1].tolist(),
            )
        self.reset_infos = base.reset_infos = list(base.reset_infos)
        for lane in np.flatnonzero(starting).tolist():
            chosen, given = self._lanes.ids.item(lane), dict(options[lane])
            given |= self._lanes.option_for(chosen)
            keywords: dict[str, Any] = {"seed": chosen if self._lanes.option is None else None}
            keywords |= {"options": given} if given else {}
            [(first, self.reset_infos[lane])] = base.env_method("reset", indices=lane, **keywords)
            _write(observations, lane, first)


class _ScoreRollouts(BaseCallback):
    def __init__(self, envs: CurriculumVecEnv, score: Score) -> None:
        super().__init__()
        self._envs, self._score = envs, score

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
