"""`--normalize_observations`: running statistics of the observations that are measurements."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from uedlab.models.contrast import Contrast
from uedlab.models.extremes import LARGEST_SQUARED, Extremes
from uedlab.models.inputs import ROUND_OFF
from uedlab.native import backend
from uedlab.util.ranks import ALONE, Ranks

# Beyond this many standard deviations, an input grows only with the logarithm of the rest.
_OUTLIER = 10.0
_OUTLIER_SLOPE = 0.25
_LARGEST_EXCESS = 1e30
# A standard deviation of this many steps between neighbouring floats is round-off. Those of
# float32 are so coarse that real signals on a large offset span only a few.
_ROUND_OFF_STEPS_OF_FLOAT64 = 4
_ROUND_OFF_STEPS_OF_FLOAT32 = 1
# Round-off scatters around 0. A tiny number whose mean is this many standard deviations does not.
_ONE_SIDED = 1.5
# Markers are looked for in the first rows, and in a batch whose variance jumps by this factor.
_FIRST_ROWS = 1024
_JUMP = 100
# Beyond this size, or under its inverse, a factor needs float64.
_LARGEST_FACTOR = 1e35
# The inverse of a smaller scale would not be finite.
_SMALLEST_SCALE = 1e-300
# Until the statistics have this many rows, every step adds to them.
_FEW_ROWS = 4096
# From then on one step in this many does, since neighbouring steps are alike.
_PERIOD = 8
# Those steps wait until they make this many rows, since an update costs much the same for fewer.
_ROWS_AT_ONCE = 256


class Normalizer(nn.Module):
    """Standardises each number of some observations. Only `update` changes it.

    A number that has only ever been -1, 0 or 1 is left alone: it is a flag, and a rare one would
    otherwise drown the rest. One that has varied by no more than round-off is centred, but not
    magnified. A marker, such as 1e9 for "no reading", is left out of the statistics.

    Args:
        parts: The spaces of those observations, by name.
        images: The spaces of the images whose faint channels are to be stretched, by name.
        is_all: Whether the student sees nothing but `parts`.
    """

    def __init__(
        self,
        parts: Mapping[str, spaces.Space],
        images: Mapping[str, spaces.Box] | None = None,
        is_all: bool = False,
    ) -> None:
        super().__init__()
        self._is_all = is_all
        self._contrasts = {name: Contrast(space) for name, space in (images or {}).items()}
        self.images = nn.ModuleList(self._contrasts.values())  # so that they are saved
        self._parts: dict[str, Any] = dict(parts)
        sizes = [math.prod(part.shape or ()) for part in parts.values()]
        stops = np.cumsum(sizes)
        self._places = {
            name: slice(stop - size, stop)
            for name, size, stop in zip(parts, sizes, stops, strict=True)
        }
        # For each number: the rows seen, the mean, the variance, and whether it is no flag.
        self._moments = np.zeros((4, sum(sizes)))
        self._extremes = Extremes(sum(sizes))
        self._corrections = self._extremes.corrections()
        self._round_off = {name: _RoundOff(part) for name, part in self._parts.items()}
        # True in a stored student that learned with float32 means and clipped inputs.
        self._clips = False
        self._derive()

    def forward(self, observations: Mapping[str, Any]) -> dict[str, Any]:
        """By name, (N, ...) arrays or tensors, of which its own come back as float32."""
        scaled = dict(observations)
        for name, (mean, factor) in self._terms.items():
            rows = observations[name]
            # The mean goes first, in the observation's own precision: float32 may not hold the
            # signal beside its offset.
            if isinstance(rows, Tensor):
                factors = torch.tensor(factor)
                centred = (rows - torch.tensor(mean).to(rows.device)).to(factors.dtype)
                scaled[name] = self._tamed((centred * factors).float())
            else:
                scores, largest = backend().standardized(rows, mean, factor)
                if largest > _OUTLIER:
                    scores = self._tamed(scores)
                scaled[name] = scores.astype(np.float32, copy=False)
        return scaled

    def stretched(
        self, observations: Mapping[str, Any], usual: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Stretch the faint channels of its images.

        Args:
            observations: By name, (N, ...) arrays or tensors as the env gave them.
            usual: The same, as their encoders would otherwise get them.

        Returns:
            By name, the images alone.
        """
        return {
            name: contrast.forward(observations[name], usual[name])
            for name, contrast in self._contrasts.items()
        }

    def _tamed(self, scores: Any) -> Any:
        """Outliers must neither swamp the network nor all look alike."""
        inner = scores.clip(-_OUTLIER, _OUTLIER)
        if self._clips:
            return inner
        excess = (scores - inner).clip(-_LARGEST_EXCESS, _LARGEST_EXCESS)
        arcsinh = torch.asinh if isinstance(scores, Tensor) else np.arcsinh
        return inner + _OUTLIER_SLOPE * arcsinh(excess)

    def update(self, observations: Mapping[str, np.ndarray], ranks: Ranks = ALONE) -> None:
        """Take in (N, ...) observations by name, from every rank."""
        for name, contrast in self._contrasts.items():
            contrast.update(observations[name], ranks)
        if not self._parts:
            return
        parts = [observations[name].reshape(len(observations[name]), -1) for name in self._parts]
        unclipped = ranks.joined(np.concatenate(parts, axis=1, dtype=float))
        rows = unclipped.clip(-LARGEST_SQUARED, LARGEST_SQUARED)
        is_early = self.count < _FIRST_ROWS
        count, mean, variance, is_measure = self._moments
        if not self.count:
            mean[:] = rows[0]
        # Sums of the rows themselves would round, and a large constant would seem to vary.
        centred = rows - mean
        count += len(rows)
        share = len(rows) / count
        shift = centred.mean(axis=0)
        spread = centred.var(axis=0)
        has_jumped = (spread + shift**2 > _JUMP * variance).any()
        mean += share * shift
        variance += share * (spread - variance + (1 - share) * shift**2)
        is_measure[(rows != np.sign(rows)).any(axis=0)] = 1
        if not self._clips and (is_early or has_jumped or self._corrections.is_watchful):
            self._extremes.update(unclipped)
            self._corrections = self._extremes.corrections()
        self._derive()

    @property
    def count(self) -> int:
        """How many rows it has seen."""
        if self._parts:
            return int(self._moments[0, 0])
        return min(contrast.count for contrast in self._contrasts.values())

    def get_extra_state(self) -> Tensor:
        """The moments, a fifth row that says whether it clips, and then the extremes."""
        moments = np.insert(self._moments, 4, self._clips, axis=0)
        return torch.tensor(np.concatenate([moments, self._extremes.state]))

    def set_extra_state(self, state: Tensor) -> None:
        self._moments = state[:4].cpu().numpy().copy()
        self._clips = bool(state[4].any())
        self._extremes = Extremes(state.shape[1])
        if len(state) > 5:  # a student of format 4 has none
            self._extremes.state = state[5:].cpu().numpy().copy()
        self._corrections = self._extremes.corrections()
        self._derive()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if not self._parts:  # a stored student that sees only images may have no such entry
            state_dict.setdefault(prefix + "_extra_state", self.get_extra_state())
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _derive(self) -> None:
        """Work out each part's mean and factor, so that `forward` has little to do."""
        _, mean, variance, is_measure = self._moments
        deviation = np.sqrt(variance)
        is_corrected = self._corrections.is_needed
        if is_corrected.any():
            mean = np.where(is_corrected, self._corrections.mean, mean)
            deviation = np.where(is_corrected, self._corrections.deviation, deviation)
        # If tiny numbers are all that the student has, they cannot be leftovers of the others.
        all_is_tiny = self._is_all and bool((deviation < ROUND_OFF).all())

        self._terms = {}
        columns = np.stack([mean, deviation, is_measure])
        for name, part in self._parts.items():
            mean, deviation, is_measure = columns[:, self._places[name]].reshape(3, *part.shape)
            if self._clips:
                scale = np.where(deviation > 1e-6 * abs(mean), deviation, abs(mean) + 1e-12)
                precision = np.dtype(np.float32)
            else:
                scale = self._round_off[name].scale(mean, deviation, all_is_tiny)
                precision = np.result_type(part.dtype, np.float32)
            factor = np.where(is_measure, 1 / scale, 1)
            if not is_corrected[self._places[name]].any() and _fits_float32(factor):
                factor = factor.astype(np.float32)
            self._terms[name] = np.array(is_measure * mean, precision), factor


class NormalizerFeed:
    """Shows a normaliser some of one rollout's steps.

    Args:
        normalizer: The student's.
        num_lanes: The lanes of all ranks.
        ranks: The processes that share the lanes.
    """

    def __init__(self, normalizer: Normalizer, num_lanes: int, ranks: Ranks) -> None:
        self._normalizer = normalizer
        self._num_lanes = num_lanes
        self._ranks = ranks
        self._steps = 0
        self._is_early = normalizer.count < _FEW_ROWS
        self._waiting: list[Mapping[str, np.ndarray]] = []

    def offer(self, observations: Mapping[str, np.ndarray]) -> None:
        """Call this with each step's (N, ...) observations, before the student reads them."""
        if self._is_early:
            self._normalizer.update(observations, self._ranks)
            self._is_early = self._normalizer.count < _FEW_ROWS
        elif self._steps % _PERIOD == 0:
            self._waiting.append({name: rows.copy() for name, rows in observations.items()})
            if len(self._waiting) * self._num_lanes >= _ROWS_AT_ONCE:
                self.flush()
        self._steps += 1

    def flush(self) -> None:
        """Hand on the steps that wait. Call this at the rollout's end, so that none is lost."""
        steps = self._waiting
        self._waiting = []
        if steps:
            joined = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
            self._normalizer.update(joined, self._ranks)


def _fits_float32(factor: np.ndarray) -> bool:
    return bool(
        1 / _LARGEST_FACTOR < factor.min(initial=1) <= factor.max(initial=1) < _LARGEST_FACTOR
    )


class _RoundOff:
    """Tells a signal from round-off, in one part of the observations."""

    def __init__(self, space: spaces.Box) -> None:
        # Bounds that lie close together say that the numbers are meant to be tiny.
        half_width = space.high.astype(float) / 2 - space.low.astype(float) / 2
        self._unit = np.where(half_width > 0, np.minimum(half_width, 1), 1)
        is_coarse = space.dtype in (np.float16, np.float32)
        self._dtype = space.dtype if is_coarse else np.float64
        self._steps = _ROUND_OFF_STEPS_OF_FLOAT32 if is_coarse else _ROUND_OFF_STEPS_OF_FLOAT64

    def scale(self, mean: np.ndarray, deviation: np.ndarray, all_is_tiny: bool) -> np.ndarray:
        """What to divide by: the standard deviation, unless that is only round-off."""
        size = np.abs(mean)
        step = np.spacing(size.astype(self._dtype))
        is_meant_tiny = (size < ROUND_OFF) & (all_is_tiny | (size > _ONE_SIDED * deviation))
        least = np.where(is_meant_tiny, _SMALLEST_SCALE, ROUND_OFF * self._unit)
        varies = deviation > np.maximum(self._steps * step, least)
        # A number that has not varied has only its size to give it a scale.
        return np.where(varies, deviation, np.maximum(size, self._unit))
