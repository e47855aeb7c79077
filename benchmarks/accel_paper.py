"""Sets a run of `mg_60b_uni_accel_empty` beside the published values, as a table and a figure.

It scores each checkpoint that `--archive_interval` kept.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import uedlab
from uedlab.envs.domains.multigrid.manifest import REFERENCES
from uedlab.reports.figures import STYLE
from uedlab.reports.reading import Log, read_log, series
from uedlab.runs.folder import RunFolder
from uedlab.training.stored_levels import stored_levels
from uedlab.util.errors import UserError

# Values by the number of gradient updates.
Curve = dict[int, float]

PRESET, PAPER_UPDATES = "mg_60b_uni_accel_empty", 20_000
WALLS, PATH, SCORE = "Walls", "Shortest path", "Solve rate on maze12"
COLUMNS = {WALLS: "plr_num_blocks", PATH: "plr_shortest_path_length"}
# From arXiv 2506.19997. Walls and paths are read by eye from its plots.
RERUN: dict[str, Curve] = {
    WALLS: {1000: 4, 2000: 5, 3000: 5.6, 4000: 13, 5000: 29, 6000: 38, 10_000: 46},
    PATH: {1000: 8.5, 2000: 8.7, 3000: 8.6, 4000: 10, 5000: 14, 6000: 17, 10_000: 24},
    SCORE: {10_000: 0.54, 20_000: 0.60},
}
# One row of the log covers only a few dozen levels.
WINDOW = 500


def level_curve(log: Log, column: str) -> Curve:
    """Means over the `WINDOW` updates around each point."""
    updates, values = series(log, "updates", [column])
    points = range(0, int(updates[-1]) + 1, WINDOW // 2)
    return {at: float(values[abs(updates - at) <= WINDOW / 2].mean()) for at in points}


def score_curve(run: RunFolder) -> Curve:
    curve = {}
    for at, name in run.archives().items():
        rate = uedlab.evaluate(run.path, benchmark="maze12", model_tar=name).solved_rate
        assert rate is not None, "Every maze has a success test."
        curve[at] = rate
    return curve


def children_curve(run: RunFolder) -> Curve:
    """The mean path of one child of each stored level. dcd logs the children, not their parents."""
    num_edits = run.settings()["num_edits"]
    curve = {}
    for at, name in run.archives().items():
        try:
            domain, stored = stored_levels(run, name)
        except UserError as error:
            print(f"No children at {at:,} updates: {error}", file=sys.stderr)
            continue
        parents = np.stack([one.level for one in stored])
        children = domain.mutate(parents, num_edits, np.random.default_rng(0))
        metrics = domain.metrics(children)
        curve[at] = float(metrics["shortest_path_length"].mean())
        print(f"{metrics['passable_ratio'].mean():.1%} of children are solvable at {at:,} updates")
    return curve


def draw(curves: dict[str, Curve], children: Curve) -> Figure:
    paper = next(one.scores for one in REFERENCES if one.preset == PRESET)
    figure = Figure((9, 3.4), layout="constrained")
    for axes, (name, curve) in zip(figure.subplots(1, 3, sharex=True), curves.items(), strict=True):
        axes.plot(list(curve), list(curve.values()), label="uedlab, one seed")
        axes.plot(list(RERUN[name]), list(RERUN[name].values()), "o", label="An independent rerun")
        axes.set(title=name, xlabel="Gradient updates", ylim=(0, 1 if name == SCORE else None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.plot([PAPER_UPDATES] * len(paper), paper, "k_", label="The paper's five seeds")
    axes.plot(PAPER_UPDATES, np.mean(paper), "k*", markersize=9, label="Their mean")
    label = "uedlab's children, as dcd logs them"
    dashed = figure.axes[1].plot(list(children), list(children.values()), "C0.--", label=label)
    figure.axes[1].set_ylim(0, 1.05 * figure.axes[1].dataLim.ymax)
    own, *others = axes.get_legend_handles_labels()[0]
    figure.legend(handles=[own, *dashed, *others], loc="outside upper center", ncols=3)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--figure", type=Path, default=Path("accel.png"))
    options = parser.parse_args()
    run = RunFolder.existing(options.run)
    log = read_log(run)
    if not (scores := score_curve(run)):
        parser.error(f"{options.run} has kept no checkpoint. Train with --archive_interval 1000.")
    curves = {name: level_curve(log, column) for name, column in COLUMNS.items()} | {SCORE: scores}
    children = children_curve(run)
    table = curves | {"Children's shortest path": children}
    print("Updates", *table, sep="\t")
    for at in scores:
        print(at, *(f"{curve.get(at, np.nan):.3f}" for curve in table.values()), sep="\t")
    print(
        f"{log['updates'][-1]:,.0f} updates and {log['env_steps'][-1]:,.0f} environment steps "
        f"in {log['minutes'][-1]:.0f} minutes of training"
    )
    with rc_context(STYLE):
        draw(curves, children).savefig(options.figure, dpi=150)


if __name__ == "__main__":
    main()
