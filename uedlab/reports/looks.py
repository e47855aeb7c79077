"""A report's labels, order and colours, as its flags give them."""

from collections.abc import Collection
from typing import Any

import yaml
from matplotlib import colormaps
from matplotlib.colors import is_color_like

from uedlab.arguments import ReportSettings, comma_list
from uedlab.reports.seeds import Group
from uedlab.util.errors import UserError, unknown

_DASHES = ("-", "--", ":", "-.")


def arranged(groups: list[Group], options: ReportSettings) -> tuple[list[Group], dict[str, Any]]:
    """The groups, renamed and in order, and each label's line style.

    `--order` and `--colors` may call a setting by its own name or by its new label.
    """
    by_name = {group.label: group for group in groups}
    for name, label in _pairs("labels", options.labels, by_name).items():
        by_name[name].label = label
    if len(labels := {group.label: group for group in groups}) < len(groups):
        raise UserError("--labels gives two settings the same label.")
    by_name |= labels
    asked = [] if options.order is None else comma_list(options.order)
    for name in (name for name in asked if name not in by_name):
        raise unknown("setting in --order:", name, by_name)
    first = dict.fromkeys(by_name[name].label for name in asked)
    groups = [labels[label] for label in first | labels]
    styles = {
        group.label: {"color": colormaps["tab10"](k % 10), "linestyle": _DASHES[k // 10 % 4]}
        for k, group in enumerate(groups)
    }
    for name, colour in _pairs("colors", options.colors, by_name).items():
        if not is_color_like(colour):
            raise UserError(f"--colors: {colour!r} is no colour. Try a name, or #1f77b4.")
        styles[by_name[name].label]["color"] = colour
    return groups, styles


def _pairs(flag: str, text: str | None, known: Collection[str]) -> dict[str, str]:
    """`name=value,name=value`, or a YAML mapping where the text holds commas."""
    pairs: Any = None
    if text and text.startswith("{"):
        try:
            pairs = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError:
            pairs = {"": ""}
    else:
        pairs = dict(_split(pair, known) for pair in comma_list(text))
    if not all(name and value and isinstance(value, str) for name, value in pairs.items()):
        raise UserError(f"--{flag} must look like dr=this,plr=that, not {text!r}.")
    for name in pairs.keys() - known:
        raise unknown(f"setting in --{flag}:", name, known)
    return pairs


def _split(pair: str, known: Collection[str]) -> tuple[str, str]:
    """A setting's name may hold `=` itself, and so may its label."""
    cuts = [(pair[:at].strip(), pair[at + 1 :].strip()) for at, c in enumerate(pair) if c == "="]
    return next((cut for cut in reversed(cuts) if cut[0] in known), cuts[-1] if cuts else ("", ""))
