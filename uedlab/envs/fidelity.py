"""The check that an adapter plays the task that the user wrote.

A few episodes have been played through the adapter, as in training. The user's own code, called
plainly, takes the same actions on the same levels, and must give the same trajectories.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.util.env_values import COARSE_IN_FLOAT32
from uedlab.util.errors import UserError

# Numbers are equal if they differ by less than this share of their size.
_TOLERANCE = 1e-4
# The size that a number near zero is taken to have.
_LEAST_SIZE = 0.01
# A shake changes a float by this share, which is about ten times float32's round-off.
_SHAKE = 1e-6
_RANDOM_SHAKES = 8
# A difference is put down to round-off if a shake causes one that is at least this share of it.
_EXPLAINED_SHARE = 0.1
# A number that varies by less than this share of its size is a constant with round-off.
_FLOAT64_NOISE = 1e-12

Shake = Callable[[np.ndarray], np.ndarray]


class Moment(NamedTuple):
    """What one reset or one step gives.

    Attributes:
        observations: Arrays by name, without an axis for lanes.
        reward: The reward.
        terminated: Whether the task ended the episode.
        truncated: Whether a step limit did. It counts only if `terminated` is false.
        verdict: 1 for a success, 0 for a failure, and NaN if this step gave no verdict.
    """

    observations: Mapping[str, Any]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    verdict: float = math.nan


class PlainPlayer(ABC):
    """An adapter's hook: one episode at a time of the user's own code, with no lanes and no casts.

    Attributes:
        advice: A sentence on where such a difference usually comes from.
    """

    advice = ""

    @abstractmethod
    def reset(self, level: np.ndarray, shake: Shake) -> Moment | None:
        """Start an episode that owes nothing to earlier ones.

        Args:
            level: One level, as the domain stores it.
            shake: Gives an array with some round-off added, or as it is. If the adapter rounds
                otherwise than the user's code, pass the state through this before each step.

        Returns:
            The first observations, or None if the episode cannot be compared.
        """

    @abstractmethod
    def step(self, action: np.ndarray) -> Moment | None:
        """Take one step.

        Args:
            action: One lane's action, as `VectorEnv.step` takes it.

        Returns:
            What it gives, or None if the episode cannot be compared from here on.
        """

    def close(self) -> None:  # noqa: B027
        """Release whatever it holds."""


@dataclass
class Episode:
    """One lane's episode, which may have been cut short.

    Attributes:
        level: Its level.
        moments: What the reset gave, and then what each action did.
        actions: The actions.
        began: How many steps its env had taken by then.
    """

    level: np.ndarray
    moments: list[Moment]
    actions: list[np.ndarray] = field(default_factory=list)
    began: int = 0

    def within(self, steps: int) -> "Episode | None":
        """The part of it that lies in its env's first so many steps, if any does."""
        count = steps - self.began
        if count <= 0:
            return None
        return Episode(self.level, self.moments[: count + 1], self.actions[:count], self.began)


class _Gap(NamedTuple):
    share: float  # of the size of the numbers that differ
    what: str
    played: Any
    wanted: Any


def require_same_play(domain: Domain, player: PlainPlayer, episodes: list[Episode]) -> int:
    """Insist that a domain's env gave the trajectories that the user's own code gives.

    Args:
        domain: The domain.
        player: The user's own code. It is closed afterwards.
        episodes: What the domain's env played.

    Returns:
        How many resets and steps were found equal.

    Raises:
        UserError: If observations, rewards, endings or verdicts differ by more than round-off.
    """
    with closing(player):
        pairs = list(_equal_moments(domain, player, episodes))
    _require_precision(domain, pairs)
    return len(pairs)


def _equal_moments(
    domain: Domain, player: PlainPlayer, episodes: list[Episode]
) -> Iterator[tuple[Moment, Moment]]:
    """Each moment as it was played and as it is wanted. A real difference raises `UserError`."""
    for episode in episodes:
        pairs = zip(episode.moments, _replay(player, episode), strict=False)
        for steps, (played, wanted) in enumerate(pairs):
            gap = _gap(played, wanted)
            if gap.share > _TOLERANCE:
                if _is_round_off(player, episode, steps, gap):
                    break
                raise UserError(f"{_describe(domain, steps, gap)} {player.advice}".strip())
            yield played, wanted


def _require_precision(domain: Domain, pairs: list[tuple[Moment, Moment]]) -> None:
    """Refuse a cast that is small beside a large number, but hides how that number changes."""
    for name, part in pairs[0][0].observations.items() if pairs else ():
        if part.dtype.kind != "f" or part.dtype == np.float64:
            continue
        wanted = np.stack([moment.observations[name].ravel() for _, moment in pairs])
        wanted = wanted[:, abs(wanted).min(axis=0) > COARSE_IN_FLOAT32].astype(float)
        spread = np.ptp(wanted, axis=0)
        is_signal = spread > _FLOAT64_NOISE * abs(wanted[0])
        is_hidden = abs(wanted.astype(part.dtype) - wanted).max(axis=0) > spread / 4
        for column in np.flatnonzero(is_signal & is_hidden):
            raise UserError(
                f"the observation {name!r} of {domain.env_id} has a number that varies by "
                f"{spread[column]:.3g} around {wanted[0, column]:.6g}, which its space's type, "
                f"{part.dtype}, cannot show. Declare an observation space of float64."
            )


def _replay(player: PlainPlayer, episode: Episode, shake: Shake = np.asarray) -> Iterator[Moment]:
    """The user's own code on the episode's level and actions. Its latest verdict stands."""
    moment = player.reset(episode.level, shake)
    actions = iter(episode.actions)
    verdict = math.nan
    while moment is not None:
        if not math.isnan(moment.verdict):
            verdict = moment.verdict
        # Copies, since the user's code may write its next observation over this one.
        observations = {name: np.array(part) for name, part in moment.observations.items()}
        yield moment._replace(observations=observations, verdict=verdict)
        action = next(actions, None)
        if action is None or moment.terminated or moment.truncated:
            return
        moment = player.step(action)


def _gap(played: Moment, wanted: Moment) -> _Gap:
    """The largest difference between two moments."""
    gaps = [_number_gap("the reward", played.reward, wanted.reward)]
    for name, part in wanted.observations.items():
        what = "the observation" + f" {name!r}" * (len(wanted.observations) > 1)
        gaps.append(_number_gap(what, played.observations.get(name, ()), part))
    if _outcome(played) != _outcome(wanted):
        gaps.append(_Gap(1.0, "the episode", _outcome(played), _outcome(wanted)))
    return max(gaps, key=lambda gap: gap.share)


def _outcome(moment: Moment) -> str:
    if not (moment.terminated or moment.truncated):
        return "going on"
    ending = "terminated" if moment.terminated else "truncated"
    if math.isnan(moment.verdict):
        return f"{ending} with no verdict"
    return f"{ending} as a {'success' if moment.verdict else 'failure'}"


def _number_gap(what: str, played: Any, wanted: Any) -> _Gap:
    played = np.ravel(played)
    wanted = np.ravel(wanted)
    if played.size != wanted.size:
        return _Gap(1.0, f"the size of {what}", played.size, wanted.size)
    if np.array_equal(played, wanted):
        return _Gap(0.0, what, played, wanted)
    ours = played.astype(float)
    theirs = wanted.astype(float)
    with np.errstate(invalid="ignore"):
        shares = abs(ours - theirs) / np.maximum(abs(ours), abs(theirs)).clip(min=_LEAST_SIZE)
    shares = np.nan_to_num(shares, nan=1.0)
    worst = shares.argmax()
    if played.size > 1:
        what = f"number {worst} of {what}"
    return _Gap(shares[worst], what, played[worst], wanted[worst])


def _is_round_off(player: PlainPlayer, episode: Episode, steps: int, gap: _Gap) -> bool:
    """Whether the user's own code strays about as far when it is shaken by a little round-off.

    It does if its dynamics are chaotic, or if a float has landed right on a threshold.
    """
    start = Episode(episode.level, episode.moments, episode.actions[:steps])
    unshaken = list(_replay(player, start))
    rng = np.random.default_rng(0)
    directions: list[Callable[[Any], Any]] = [np.ones, partial(np.full, fill_value=-1)]
    directions += [rng.standard_normal] * _RANDOM_SHAKES
    for direction in directions:
        with suppress(UserError):  # a shaken state may be one that the code refuses
            shaken = _replay(player, start, partial(_shaken, direction))
            strays = (stray.share for stray in map(_gap, shaken, unshaken))
            if max(strays, default=0) >= _EXPLAINED_SHARE * gap.share:
                return True
    return False


def _shaken(direction: Callable[[Any], Any], array: np.ndarray) -> np.ndarray:
    array = np.asarray(array)
    if array.dtype.kind != "f":
        return array
    # Numbers such as 3 and 0.25 are exact in every precision, and may be counts or indices.
    is_exact = array * 16 == np.round(array * 16)
    factors = 1 + _SHAKE * direction(array.shape)
    return np.where(is_exact, array, array * factors).astype(array.dtype)


def _describe(domain: Domain, steps: int, gap: _Gap) -> str:
    when = f"at step {steps} of an episode" if steps else "after a reset"
    return (
        f"uedlab would not play {domain.env_id} as it is written: {when}, {gap.what} is "
        f"{gap.played}, where the environment's own code, called plainly, gives {gap.wanted}."
    )
