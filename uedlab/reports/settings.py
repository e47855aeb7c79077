"""The settings of `uedlab report`. Importing this is cheap."""

from typing import Literal

from uedlab.arguments import PluginSettings
from uedlab.util.sections import setting


class ReportSettings(PluginSettings):
    """Reports"""

    blocks = ("labels", "colors")

    out: str = setting("report", "The folder to write.")
    result_path: str = setting("eval_results/", "Where `eval` wrote the runs' results.")
    model_tar: str = setting("model", "The checkpoint whose results count.")
    benchmark: str | None = setting(None, "The suite to compare on; by default all shared ids.")
    env_names: str | None = setting(None, "Comma list of ids, in place of --benchmark.")
    metric: Literal["solved_rate", "return"] | None = setting(None, "By default the domain's.")
    best_return: float | None = setting(
        None, "The return with an optimality gap of 0; by default the domain's."
    )
    resamples: int = setting(
        5000, "Resamples for the error of the interquartile mean.", ge=100, le=10**6
    )
    title: str = setting("Results", "The page's heading.")
    labels: str | None = setting(None, "New names for settings: 'dr=DR,online_accel=Ours'.")
    order: str | None = setting(None, "Comma list of the settings that come first.")
    colors: str | None = setting(None, "Matplotlib colours for settings: 'dr=grey,plr=#d6334a'.")
    smoothing: float = setting(
        0.0, "Each point of a curve is the mean over this share of the run around it.", ge=0, le=1
    )
    x_axis: Literal["steps", "updates", "minutes"] | None = setting(
        None, "Every curve's axis. By default steps, and learning curves have all three."
    )
    figure_width: float = setting(9.0, "In inches.", ge=3, le=30)
