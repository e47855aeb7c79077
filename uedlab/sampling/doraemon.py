"""DORAEMON (Tiboni et al., 2024): the widest Beta distributions that keep a success rate.

Throughout, `shapes` is (2, D): the Beta parameter a of each of D ranges, and then its b. SciPy is
imported on first use, since `import uedlab` registers this method and must be quick.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from uedlab.sampling.widening import Rule

# An update needs at least this many episodes.
FEWEST_EPISODES = 100
# Points stay this far from 0 and 1, where a log density is infinite.
_EDGE = 1e-6
# The first distributions have a + b at this, and every a and b stays between the other two.
_FIRST_TOTAL = 200
_LEAST_SHAPE = 1
_MOST_SHAPE = 110
# A success rate that misses the one to keep by this little has reached it.
_ROUNDING = 1e-9
# The solver's most rounds, the weight of its first penalty, and how far it may miss a constraint.
_MOST_ROUNDS = 12
_FIRST_PENALTY = 10.0
_TOLERANCE = 1e-3

# From shapes to a number, and to that number's (2, D) gradient.
Smooth = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Doraemon(Rule):
    """Draws each parameter from a Beta distribution, and widens those as far as success allows.

    Args:
        nominal: (D,) the first distributions' means.
        success_rate: The rate to keep.
        kl_bound: The most that one update may change the distributions.
        episodes: How many make an update. With None, the caller calls `update`.

    Attributes:
        shapes: (2, D) the distributions as they stand.
        has_started: Whether the success rate has been reached yet. Until then nothing moves.
        window: A row for each episode since the last update: its point, ticket and success.
    """

    saved: ClassVar[tuple[str, ...]] = ("shapes", "has_started", "window")

    def __init__(
        self,
        nominal: np.ndarray,
        success_rate: float = 0.5,
        kl_bound: float = 0.05,
        episodes: int | None = 1000,
    ) -> None:
        super().__init__(nominal)
        self._success_rate = success_rate
        self._kl_bound = kl_bound
        self._episodes = episodes
        means = np.array([nominal, 1 - nominal])
        totals = np.minimum(_FIRST_TOTAL, _MOST_SHAPE / means.max(axis=0))
        self.shapes = (means * totals).clip(_LEAST_SHAPE, _MOST_SHAPE)
        self.has_started = False
        self.window = np.empty((0, len(nominal) + 2))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A ticket is the point's log density."""
        a, b = self.shapes
        points = rng.beta(a, b, (count, len(self.nominal))).clip(_EDGE, 1 - _EDGE)
        return points, _logs_of(points) @ (self.shapes - 1).ravel() - _log_beta(self.shapes)

    def take(self, points: np.ndarray, tickets: np.ndarray, successes: np.ndarray) -> None:
        self.window = np.vstack([self.window, np.column_stack([points, tickets, successes])])
        if self._episodes and len(self.window) >= self._episodes:
            self.update()

    def reach(self) -> np.ndarray:
        """The mean, and as many standard deviations to each side as a uniform range has."""
        totals = self.shapes.sum(axis=0)
        means = self.shapes[0] / totals
        spreads = np.sqrt(3 * means * (1 - means) / (totals + 1))
        return np.clip([means - spreads, means + spreads], 0, 1)

    def entropy(self) -> float:
        return _entropy(self.shapes)[0] / len(self.nominal)

    def update(self) -> None:
        """Take one step, judged by the episodes since the last."""
        points = self.window[:, :-2]
        tickets = self.window[:, -2]
        successes = self.window[:, -1]
        self.window = self.window[:0]
        # How far the estimated success rate lies above the one to keep.
        margins = successes - self._success_rate
        surplus = partial(_reweighted_mean, margins, _logs_of(points), tickets)
        room = partial(_room_left, self.shapes, self._kl_bound)
        # Within a KL bound, the log shapes and all that depends on them move by about its root.
        stride = min(self._kl_bound, 1) ** 0.5

        shapes = self.shapes
        if surplus(shapes)[0] < -_ROUNDING:
            if not self.has_started:
                return
            shapes = _maximise(surplus, shapes, stride, [room])
        if surplus(shapes)[0] >= -_ROUNDING:
            self.has_started = True
            shapes = _maximise(_entropy, shapes, stride, [room, _in_units(stride, surplus)])
        self.shapes = shapes


def _logs_of(points: np.ndarray) -> np.ndarray:
    """(n, 2 D) log u and log (1 - u). A Beta's log density is linear in them."""
    return np.hstack([np.log(points), np.log1p(-points)])


def _log_beta(shapes: np.ndarray) -> float:
    """The logarithm of the distributions' normaliser."""
    from scipy.special import betaln

    return float(betaln(*shapes).sum())


def _mean_logs(shapes: np.ndarray) -> np.ndarray:
    """(2, D) the means of log u and of log (1 - u), which are the gradient of `_log_beta`."""
    from scipy.special import digamma

    return digamma(shapes) - digamma(shapes.sum(axis=0))


def _entropy(shapes: np.ndarray) -> tuple[float, np.ndarray]:
    """The sum over the parameters, which is 0 if all are uniform."""
    from scipy.special import zeta

    value = _log_beta(shapes) - float(((shapes - 1) * _mean_logs(shapes)).sum())
    totals = shapes.sum(axis=0)
    # zeta(2, x) is the derivative of digamma(x).
    return value, (totals - 2) * zeta(2, totals) - (shapes - 1) * zeta(2, shapes)


def _room_left(old: np.ndarray, bound: float, shapes: np.ndarray) -> tuple[float, np.ndarray]:
    """The share of `bound` that KL(old || shapes) leaves unused."""
    old_logs = _mean_logs(old)
    kl = _log_beta(shapes) - _log_beta(old) + float(((old - shapes) * old_logs).sum())
    return 1 - kl / bound, (old_logs - _mean_logs(shapes)) / bound


def _reweighted_mean(
    values: np.ndarray, logs: np.ndarray, tickets: np.ndarray, shapes: np.ndarray
) -> tuple[float, np.ndarray]:
    """What the episodes' values would average, had their points been drawn from `shapes`."""
    # The weights are divided by their sum, so the densities' normaliser cancels.
    log_weights = logs @ (shapes - 1).ravel() - tickets
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    mean = float(weights @ values)
    return mean, ((weights * (values - mean)) @ logs).reshape(shapes.shape)


def _in_units(unit: float, function: Smooth) -> Smooth:
    def scaled(shapes: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(shapes)
        return value / unit, gradient / unit

    return scaled


def _maximise(
    gain: Smooth, start: np.ndarray, stride: float, constraints: Sequence[Smooth]
) -> np.ndarray:
    """Find the shapes of the highest gain that keep each constraint at 0 or above.

    This is the augmented Lagrangian method around L-BFGS, whose steps cost in proportion to D.
    Those of SciPy's constrained solvers cost as its cube.

    Args:
        gain: What to maximise.
        start: (2, D) shapes that meet the constraints.
        stride: About how far the log shapes and the gain can move. The solver counts in these.
        constraints: Functions that range over about 1 within a stride.

    Returns:
        (2, D) shapes, which are `start` if it found none better.
    """
    from scipy.optimize import Bounds, minimize

    gain = _in_units(stride, gain)
    first_gain = gain(start)[0]
    multipliers = np.zeros(len(constraints))
    penalty = _FIRST_PENALTY

    def shapes_at(strides: np.ndarray) -> np.ndarray:
        return start * np.exp(stride * strides).reshape(start.shape)

    def loss(strides: np.ndarray) -> tuple[float, np.ndarray]:
        shapes = shapes_at(strides)
        value, gradient = gain(shapes)
        for constraint, multiplier in zip(constraints, multipliers, strict=True):
            slack, slack_gradient = constraint(shapes)
            push = max(multiplier - penalty * slack, 0)
            value -= push**2 / (2 * penalty)
            gradient = gradient + push * slack_gradient
        return first_gain - value, -(gradient * shapes * stride).ravel()

    limits = Bounds(*np.log([_LEAST_SHAPE / start.ravel(), _MOST_SHAPE / start.ravel()]) / stride)
    strides = np.zeros(start.size)
    for _ in range(_MOST_ROUNDS):
        strides = minimize(loss, strides, jac=True, method="L-BFGS-B", bounds=limits).x
        shapes = shapes_at(strides).clip(_LEAST_SHAPE, _MOST_SHAPE)
        slacks = np.array([constraint(shapes)[0] for constraint in constraints])
        # A constraint is settled if it holds, and either binds or has no multiplier.
        if (abs(np.minimum(slacks, multipliers / penalty)) < _TOLERANCE).all():
            break
        multipliers = np.maximum(multipliers - penalty * slacks, 0)
        penalty *= 4
    is_better = (slacks > -_TOLERANCE).all() and gain(shapes)[0] > first_gain
    return shapes if is_better else start
