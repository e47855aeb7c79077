"""Which measures of a level go with its score, where it is safe, and the picture of that."""

import io
import itertools
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from scipy import stats

from uedlab.envs.domain import Domain
from uedlab.envs.ranges.domain import RangeDomain
from uedlab.reports.figures import STYLE
from uedlab.reports.statistics import binomial_interval, mean

_MOST_BINS = 12
_LEVELS_A_CELL = 12
# Only so many measures are tried in pairs, and so many get a curve.
_MOST_PAIRED = 16
_MOST_CURVES = 8
_MOST_CUTS = 20
_CURVES_A_ROW = 4
# In inches.
_MAP_HEIGHT = 3.1
_CURVE_HEIGHT = 2.2
# Where the user gives no rate, a box is cut until it fails at the first of these or at this share
# of the overall rate. It is safe if other levels in it then fail at no more than the last.
_FITTED_RATE = 0.01
_FITTED_SHARE = 0.1
_SAFE_RATE = 0.02
# With fewer levels than it takes to rule this rate out, no box is safe.
_RULED_OUT_RATE = 0.1
Columns = Mapping[str, np.ndarray]


class Box(NamedTuple):
    """The ranges within which a policy failed least.

    Attributes:
        ranges: Each measure's lowest and highest value.
        failures: (episodes,) of those inside that had no part in choosing the ranges.
        is_safe: Whether those show that the policy seldom fails there.
    """

    ranges: dict[str, tuple[float, float]]
    failures: np.ndarray
    is_safe: bool


def rate_with_interval(failures: np.ndarray) -> tuple[float, float, float]:
    """The share of ones, and Clopper and Pearson's 95% interval."""
    return float(failures.mean()), *binomial_interval(failures.sum(), len(failures))


def _edges(values: np.ndarray) -> np.ndarray:
    """Of bins with about equal counts, or of one for each value if there are few."""
    count = int(np.clip((len(values) / _LEVELS_A_CELL) ** 0.5, 3, _MOST_BINS))
    distinct = np.unique(values)
    if len(distinct) <= _MOST_BINS:
        middles = (distinct[1:] + distinct[:-1]) / 2
        return np.array([2 * distinct[0] - middles[0], *middles, 2 * distinct[-1] - middles[-1]])
    return np.unique(np.quantile(values, np.linspace(0, 1, count + 1)))


def _bins(values: np.ndarray) -> np.ndarray:
    return _edges(values)[1:-1].searchsorted(values, "right")


def _explained(cells: np.ndarray, scores: np.ndarray) -> float:
    """The share of the scores' variance that lies between cells, less what chance would give."""
    counts = np.bincount(cells)
    sums = np.bincount(cells, scores - scores.mean())
    filled = counts > 0
    between = (sums[filled] ** 2 / counts[filled]).sum() / (len(scores) * scores.var())
    return float(between - (filled.sum() - 1) * (1 - between) / max(len(scores) - filled.sum(), 1))


def ranked(columns: Columns, scores: np.ndarray) -> dict[str, float]:
    """Each measure's share of the variance, alone or on top of one other. The largest is first."""
    if not scores.var():
        return dict.fromkeys(columns, 0.0)
    bins = {name: _bins(values) for name, values in columns.items()}
    alone = {name: _explained(own, scores) for name, own in bins.items()}
    shares = dict(alone)
    for first, other in itertools.combinations(
        sorted(alone, key=lambda n: -alone[n])[:_MOST_PAIRED], 2
    ):
        both = _explained(bins[first] * _MOST_BINS + bins[other], scores)
        shares[first] = max(shares[first], both - alone[other])
        shares[other] = max(shares[other], both - alone[first])
    return {name: max(shares[name], 0.0) for name in sorted(shares, key=lambda name: -shares[name])}


def best_box(columns: Columns, failures: np.ndarray, allowed_rate: float | None) -> Box | None:
    """The box with few failures, judged. None if it is no better than all the levels together.

    Args:
        columns: By name, (episodes,) measures of the levels.
        failures: (episodes,) of 1 and 0.
        allowed_rate: The failure rate that the user counts as safe, if they named one.
    """
    overall = failures.mean()
    fitted_rate = min(_FITTED_RATE, _FITTED_SHARE * overall)
    ranges, judges = _fitted_box(
        columns, failures, fitted_rate if allowed_rate is None else allowed_rate
    )
    if not judges.any():
        return None
    limit = _SAFE_RATE if allowed_rate is None else allowed_rate
    rate, _, high = rate_with_interval(failures[judges])
    if overall > limit and high >= overall:  # the cuts have only followed luck
        return None
    return Box(ranges, failures[judges], rate <= limit and high <= max(limit, _RULED_OUT_RATE))


def _fitted_box(
    columns: Columns, failures: np.ndarray, tolerance: float
) -> tuple[dict[str, tuple[float, float]], np.ndarray]:
    """Cut off the ends of ranges until the failure rate inside is within the tolerance.

    Each cut is the one that takes most failures for the fewest successes. It is fitted to the even
    rows, so that the odd ones inside, whose mask it also gives, judge it fairly.
    """
    box = {name: (float(values.min()), float(values.max())) for name, values in columns.items()}
    inside = np.ones(len(failures), bool)
    fitted = np.arange(len(failures)) % 2 == 0
    for _ in range(_MOST_CUTS):
        own = failures[inside & fitted]
        if not tolerance < own.mean() < 1:
            break
        best: tuple[float, str, int, float] = (0.0, "", 0, 0.0)
        for (name, values), sign in itertools.product(columns.items(), (1, -1)):
            order = (signed := sign * values[inside & fitted]).argsort(kind="stable")
            gains = (own[order] / own.sum() - (1 - own[order]) / (1 - own).sum()).cumsum()[:-1]
            gains[np.diff(signed[order]) == 0] = 0  # no cut between equal values
            best = max(best, (gains.max(), name, sign, signed[order][gains.argmax() + 1]))
        gain, name, sign, limit = best
        if gain <= 0:
            break
        inside &= sign * columns[name] >= limit
        box[name] = (float(limit), box[name][1]) if sign > 0 else (box[name][0], float(-limit))
    return box, inside & ~fitted


def _interval(scores: np.ndarray, are_failures: bool) -> np.ndarray:
    """The ends of the 95% interval of one bin's mean, or NaN where there is none."""
    _, *ends = rate_with_interval(scores) if are_failures else mean(scores[:, None])
    return np.array(ends, float)


def log_scaled(domain: Domain) -> set[str]:
    """The names of a domain's ranges that are on a log scale."""
    ranges = domain.space.ranges if isinstance(domain, RangeDomain) else {}
    return {name for name, given in ranges.items() if given.drawn_from.is_log}


def picture(
    columns: Columns,
    scores: np.ndarray,
    label: str,
    is_high_bad: bool,
    log_names: Collection[str] = (),
) -> bytes:
    """Draw heat maps over pairs of the first three measures, and a curve for each measure.

    Args:
        columns: By name, (episodes,) measures of the levels. The first are drawn.
        scores: (episodes,) failures or returns.
        label: What those are called.
        is_high_bad: Whether they are failures.
        log_names: The measures that get a logarithmic axis.

    Returns:
        A PNG.
    """
    names = [*columns][:_MOST_CURVES]
    pairs = [*itertools.combinations(names[:3], 2)]
    rows = math.ceil(len(names) / _CURVES_A_ROW)
    scales = {
        name: "log" if name in log_names and _edges(columns[name])[0] > 0 else "linear"
        for name in names
    }
    heights = [_MAP_HEIGHT, _CURVE_HEIGHT * rows] if pairs else [_CURVE_HEIGHT * rows]
    with matplotlib.rc_context(STYLE):
        figure = Figure((10, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).ravel()
        map_panels = parts[0].subplots(1, 3) if pairs else ()
        for axes, pair in itertools.zip_longest(map_panels, pairs):
            if pair is None:
                axes.remove()
                continue
            x, y = pair
            mesh = _draw_heat_map(axes, columns[x], columns[y], scores, is_high_bad)
            axes.set(xlabel=x, ylabel=y, xscale=scales[x], yscale=scales[y])
            parts[0].colorbar(mesh, ax=axes, label=label)

        curve_panels = parts[-1].subplots(rows, _CURVES_A_ROW, sharey=True, squeeze=False)
        for axes, name in itertools.zip_longest(curve_panels.flat, names):
            if name is None:
                axes.remove()
                continue
            _draw_curve(axes, columns[name], scores, is_high_bad)
            axes.set(xlabel=name, xscale=scales[name])
        for axes in curve_panels[:, 0]:
            axes.set_ylabel(label)
        data = io.BytesIO()
        figure.savefig(data, format="png", dpi=110)
    return data.getvalue()


def _draw_heat_map(
    axes: Axes, x: np.ndarray, y: np.ndarray, scores: np.ndarray, is_high_bad: bool
) -> QuadMesh:
    edges = _edges(x), _edges(y)
    means = stats.binned_statistic_2d(x, y, scores, bins=edges).statistic
    axes.set_facecolor("#c8ccd2")  # it shows in cells with no episode
    axes.grid(False)
    return axes.pcolormesh(*edges, means.T, cmap="OrRd" if is_high_bad else "OrRd_r")


def _draw_curve(axes: Axes, values: np.ndarray, scores: np.ndarray, are_failures: bool) -> None:
    bins = _bins(values)
    groups = [bins == index for index in np.unique(bins)]
    places = [values[group].mean() for group in groups]
    means = [scores[group].mean() for group in groups]
    lows, highs = np.transpose([_interval(scores[group], are_failures) for group in groups])
    axes.plot(places, means, "o-", color="#b3261e", markersize=3)
    axes.fill_between(places, lows, highs, color="#b3261e", alpha=0.15, linewidth=0)
