"""The settings of `uedlab levels` and `uedlab export`. Importing this is cheap."""

from typing import Literal

from uedlab.arguments import PluginSettings
from uedlab.util.sections import setting


class ExportSettings(PluginSettings):
    """Exporting a run's levels"""

    base_path: str = setting("~/logs/dcd", "Where RUN is, unless it is a path.")
    model_tar: str = setting("model", "The checkpoint's name, without .tar.")
    model_name: Literal["agent", "adversary_agent"] = setting("agent", "Whose buffer.")
    top: int = setting(16, "How many levels.", ge=1, le=10_000)
    out: str | None = setting(None, "A new folder; by default levels/<run>-<checkpoint>.")


class PolicyExportSettings(PluginSettings):
    """Exporting a run's policy"""

    out: str | None = setting(None, "A new file that ends in .onnx or .pt2.")
    base_path: str = setting("~/logs/dcd", "Where RUN is, unless it is a path.")
    model_tar: str = setting("model", "The checkpoint's name, without .tar.")
    model_name: Literal["agent", "adversary_agent"] = setting("agent", "Which student.")
