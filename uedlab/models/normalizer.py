"""`--normalize_observations`: running statistics of the observations that are measurements."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from uedlab.util.ranks import ALONE, Ranks

# Beyond this many standard deviations, an input grows only with the logarithm of the rest.
_OUTLIER = 10.0
_OUTLIER_SLOPE = 0.25
_LARGEST_EXCESS = 1e30
# A standard deviation this small is what float64 arithmetic leaves where 0 was meant.
_ROUND_OFF = 1e-11
# So is one of this many steps between neighbouring floats. Those of float32 are so coarse that
# real signals on a large offset span only a few.
_ROUND_OFF_STEPS_OF_FLOAT64 = 4
_ROUND_OFF_STEPS_OF_FLOAT32 = 1


class Normalizer(nn.Module):
    """Standardises each number of some observations. Only `update` changes it.

    A number that has only ever been -1, 0 or 1 is left alone: it is a flag, and a rare one would
    otherwise drown the rest. One that has varied by no more than round-off is centred, but not
    magnified.

    Args:
        parts: The spaces of those observations, by name.

    Attributes:
        count: How many rows it has seen.
    """

    def __init__(self, parts: Mapping[str, spaces.Space]) -> None:
        super().__init__()
        self._parts: dict[str, Any] = dict(parts)
        sizes = [math.prod(part.shape or ()) for part in parts.values()]
        self._starts = np.cumsum(sizes)[:-1]
        # For each number: the rows seen, the mean, the variance, and whether it is no flag.
        self._moments = np.zeros((4, sum(sizes)))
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
                centred = (rows - torch.tensor(mean).to(rows.device)).float()
                scaled[name] = self._tamed(centred * torch.tensor(factor))
            else:
                scores = np.multiply(rows - mean, factor, dtype=np.float32)
                if np.abs(scores).max(initial=0) > _OUTLIER:
                    scores = self._tamed(scores)
                scaled[name] = scores
        return scaled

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
        parts = [observations[name].reshape(len(observations[name]), -1) for name in self._parts]
        rows = ranks.joined(np.concatenate(parts, axis=1, dtype=float))
        count, mean, variance, is_measure = self._moments
        if not self.count:
            mean[:] = rows[0]
        # Sums of the rows themselves would round, and a large constant would seem to vary.
        centred = rows - mean
        count += len(rows)
        share = len(rows) / count
        shift = centred.mean(axis=0)
        mean += share * shift
        variance += share * (centred.var(axis=0) - variance + (1 - share) * shift**2)
        is_measure[(rows != np.sign(rows)).any(axis=0)] = 1
        self._derive()

    def get_extra_state(self) -> Tensor:
        """The moments, and a fifth row that says whether it clips."""
        return torch.tensor(np.insert(self._moments, 4, self._clips, axis=0))

    def set_extra_state(self, state: Tensor) -> None:
        self._moments = state[:4].cpu().numpy().copy()
        self._clips = bool(state[4, 0])
        self._derive()

    def _derive(self) -> None:
        """Work out each part's mean and factor, so that `forward` has little to do."""
        self.count = int(self._moments[0, 0])
        self._terms = {}
        columns = np.split(self._moments, self._starts, axis=1)
        for (name, part), moments in zip(self._parts.items(), columns, strict=True):
            _, mean, variance, is_measure = moments.reshape(4, *part.shape)
            if self._clips:
                deviation = np.where(variance > 1e-12 * mean**2, variance**0.5, abs(mean) + 1e-12)
                precision = np.dtype(np.float32)
            else:
                deviation = self._round_off[name].scale(mean, variance)
                precision = np.result_type(part.dtype, np.float32)
            factor = np.where(is_measure, 1 / deviation, 1)
            self._terms[name] = np.array(is_measure * mean, precision), factor.astype(np.float32)


class _RoundOff:
    """Tells a signal from round-off, in one part of the observations."""

    def __init__(self, space: spaces.Box) -> None:
        # Bounds that lie close together say that the numbers are meant to be tiny.
        half_width = space.high.astype(float) / 2 - space.low.astype(float) / 2
        self._unit = np.where(half_width > 0, np.minimum(half_width, 1), 1)
        is_coarse = space.dtype in (np.float16, np.float32)
        self._dtype = space.dtype if is_coarse else np.float64
        self._steps = _ROUND_OFF_STEPS_OF_FLOAT32 if is_coarse else _ROUND_OFF_STEPS_OF_FLOAT64

    def scale(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """What to divide by: the standard deviation, unless that is only round-off."""
        size = np.abs(mean)
        deviation = np.sqrt(variance)
        step = np.spacing(size.astype(self._dtype))
        varies = deviation > np.maximum(self._steps * step, _ROUND_OFF * self._unit)
        # A number that has not varied has only its size to give it a scale.
        return np.where(varies, deviation, np.maximum(size, self._unit))
