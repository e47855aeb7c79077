"""`uedlab list`: everything that is registered."""

import textwrap
from collections.abc import Iterable

from uedlab.curricula.registry import methods
from uedlab.curricula.scores import scores
from uedlab.envs.registry import domains, networks_for


def _names(title: str, names: Iterable[str]) -> str:
    text = f"{title}: {', '.join(names) or 'none'}"
    indents = {"initial_indent": "  ", "subsequent_indent": "      "}
    return textwrap.fill(text, 100, break_on_hyphens=False, break_long_words=False, **indents)


def listing() -> str:
    lines = ["Methods", *(f"  {name:14} {methods[name].summary}" for name in methods)]
    lines += ["", "Level replay", _names("scores", scores)]
    for manifest in domains.values():
        lines += [
            "",
            f"Domain {manifest.name}",
            _names("presets", manifest.presets),
            _names("networks", networks_for(manifest)),
            _names("benchmarks", manifest.suites),
            _names("ids", manifest.env_ids),
        ]
    return "\n".join(lines)
