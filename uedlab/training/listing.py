"""`uedlab list`: everything that is registered, and which method works on which domain."""

import textwrap
from collections.abc import Iterable

from uedlab.algos.registry import learners
from uedlab.envs.domain import OPTIONAL_PARTS
from uedlab.envs.manifest import Manifest
from uedlab.envs.registry import domains, make_domain, networks_for
from uedlab.methods.registry import methods
from uedlab.runs.folder import PRETRAINED
from uedlab.samplers.scores import scores


def _names(title: str, names: Iterable[str]) -> str:
    text = f"{title}: {', '.join(names) or 'none'}"
    indents = {"initial_indent": "  ", "subsequent_indent": "      "}
    return textwrap.fill(
        text,
        100,
        break_on_hyphens=False,
        break_long_words=False,
        **indents,  # type: ignore[arg-type]
    )


def _methods_on(manifest: Manifest) -> list[str]:
    """Judged by the domain's first id."""
    try:
        domain = make_domain(manifest.env_ids[0])
    except Exception as error:  # a missing extra or a broken plugin must not end the list
        return [f"  cannot be loaded: {error}"]
    by_lack: dict[str, list[str]] = {"": []}
    for name in methods:
        parts = [part for part in methods[name].needs if not domain.has(part)]
        lacking = [
            OPTIONAL_PARTS[part] + (f" ({domain.hints[part][:-1]})" if part in domain.hints else "")
            for part in parts
        ]
        by_lack.setdefault(" and ".join(lacking), []).append(name)
    return [
        _names(f"lacks {lack}, so no" if lack else "methods", names)
        for lack, names in by_lack.items()
    ]


def _benchmarks_and_students(manifest: Manifest) -> list[str]:
    return [
        _names("benchmarks", manifest.suites),
        _names("trained students", (PRETRAINED + name for name in manifest.pretrained)),
    ]


def listing(experts: Iterable[str]) -> str:
    """The text of `uedlab list`."""
    lines = ["Methods", *(f"  {name:16} {methods[name].summary}" for name in methods)]
    lines += ["", "Level replay", _names("scores", scores)]
    lines += ["", "Learning", _names("learners", learners)]
    for manifest in domains.values():
        source = domains.source(manifest.name)
        lines += ["", f"Domain {manifest.name}{source and f' (from {source})'}"]
        if not manifest.env_ids:  # it adds benchmarks and students to another domain's ids
            lines += _benchmarks_and_students(manifest)
            continue
        lines += [
            *_methods_on(manifest),
            _names("presets", manifest.all_presets),
            _names("networks", networks_for(manifest.networks)),
            *_benchmarks_and_students(manifest),
            _names("ids", [*manifest.env_ids, *(["..."] if manifest.other_ids() else [])]),
        ]
    kinds = ["oracle", "random", "human", *experts]
    return "\n".join([*lines, "", "Demonstrations", _names("experts", kinds)])
