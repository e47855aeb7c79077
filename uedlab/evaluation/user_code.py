"""The user's own code behind a run, so that a run of edited code is not taken for the same.

Settings name an environment, but do not say what it does. Its Python files say most of that. The
data that it reads, such as a robot's model or a file of levels, shows in a few steps of play.
"""

import ast
import hashlib
import importlib.util
import json
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import entry_points
from pathlib import Path
from typing import TypedDict

import gymnasium
import numpy as np

from uedlab.arguments import comma_list
from uedlab.envs.adapters.gymnasium_ids.registration import registered_id
from uedlab.envs.domain import Domain
from uedlab.envs.random_play import random_actions
from uedlab.envs.registry import make_domain
from uedlab.runs.folder import RunFolder, plugins_used, require_known_version
from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.files import expand, write_text
from uedlab.util.readers import read_text
from uedlab.util.sections import Settings

FORMAT_VERSION = 1
FILE = "code.json"
_LEVELS = 64
_LANES = 2
_STEPS = 16
_OUR_FOLDER = Path(__file__).resolve().parents[1]
# As in `entry_point="my_package.envs:Lander"`.
_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):\w+")


class UserCode(TypedDict):
    """Plain values, so that a job can carry them."""

    # Of the files and of how the environment plays. Empty if nothing is the user's.
    digest: str
    # Each Python file's own digest, by its path.
    files: dict[str, str]


def user_code(settings: Settings, plugins: Iterable[str]) -> UserCode:
    """The code that a run with these settings and plugins would use now."""
    files = _with_imports(_first_files(settings, plugins))
    if not (files or settings.get("env_kwargs")):
        return UserCode(digest="", files={})
    domain = make_domain(settings["env_name"], settings)
    play = _sample_of_play(domain)
    if play != _sample_of_play(domain):  # luck that no seed fixes says nothing of the rules
        play = []
    # Paths are left out, so that a project can be moved.
    return UserCode(digest=_digest(json.dumps([sorted(files.values()), play])), files=files)


def require_unedited(files: Mapping[str, str]) -> None:
    """Raise `UserError` if one of a `UserCode`'s files has changed."""
    for name, digest in files.items():
        path = Path(name)
        # Another machine may keep a package elsewhere.
        if path.is_file() and _digest_of_source(path) != digest:
            raise UserError(f"{path} was edited after the command started. Give it again.")


def note_digest(run: RunFolder, digest: str) -> None:
    """Store a `UserCode`'s digest with a run that has none yet."""
    if digest and not (run.path / FILE).exists():
        record = {"format_version": FORMAT_VERSION, "digest": digest}
        write_text(run.path / FILE, json.dumps(record) + "\n")


def noted_digest(run: RunFolder) -> str | None:
    """What `note_digest` stored, or None."""
    path = run.path / FILE
    if not path.is_file():
        return None
    try:
        record = json.loads(read_text(path))
        require_known_version(record["format_version"], FORMAT_VERSION, path)
        return str(record["digest"])
    except UserError:
        raise
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{path} is damaged. Delete it.") from None


def _first_files(settings: Settings, plugins: Iterable[str]) -> list[Path]:
    """The files that the command names, or that define its environments."""
    files = [expand(name).resolve() for name in plugins if name.endswith(".py")]
    modules = [name for name in plugins if not name.endswith(".py")]
    for env_id in comma_list(f"{settings['env_name']},{settings['test_env_names']}"):
        modules.append(env_id.rpartition(":")[0])
        spec = gymnasium.registry.get(registered_id(env_id))
        if spec and isinstance(spec.entry_point, str):
            modules.append(spec.entry_point.partition(":")[0])
    if plugins_used(settings):
        installed = entry_points()
        groups = [group for group in installed.groups if group.startswith("uedlab.")]
        modules += [entry.module for group in groups for entry in installed.select(group=group)]
    return files + [file for module in modules for file in _files_of(module, Path.cwd())]


def _with_imports(files: list[Path]) -> dict[str, str]:
    """The digests of these files, and of all the user's files that they import, by path."""
    digests: dict[str, str] = {}
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        if str(file) not in digests:
            digests[str(file)] = _digest_of_source(file)
            waiting += _imported_by(file)
    return digests


def _imported_by(file: Path) -> Iterator[Path]:
    """The source is read and not run, so an import inside a function counts too."""
    for node in ast.walk(_parsed(file)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_of(alias.name, file.parent)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:  # the imported name may be a module itself
                module = f"{node.module}.{alias.name}" if node.module else alias.name
                if node.level:
                    yield from _files_in(module.split("."), [str(file.parents[node.level - 1])])
                else:
                    yield from _files_of(module, file.parent)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            entry_point = _ENTRY_POINT.fullmatch(node.value)
            if entry_point:
                yield from _files_of(entry_point[1], file.parent)


def _files_of(module: str, nearby: Path) -> Iterator[Path]:
    """A module's file and those of the packages around it, if they are the user's."""
    top, *parts = module.split(".")
    if not top or top == "__main__" or top in sys.stdlib_module_names:
        return
    spec = None
    with suppress(ImportError, ValueError):  # a module that was made at run time has no spec
        spec = importlib.util.find_spec(top)
    yield from _files_under(spec or PathFinder.find_spec(top, [str(nearby)]), parts)


def _files_in(parts: list[str], folders: list[str]) -> Iterator[Path]:
    yield from _files_under(PathFinder.find_spec(parts[0], folders), parts[1:])


def _files_under(spec: ModuleSpec | None, parts: list[str]) -> Iterator[Path]:
    if spec is None:
        return
    if spec.origin and spec.origin.endswith(".py"):
        file = Path(spec.origin).resolve()
        if _is_installed(file):
            return
        yield file
    if parts and spec.submodule_search_locations:
        yield from _files_in(parts, list(spec.submodule_search_locations))


def _is_installed(file: Path) -> bool:
    folders = _OUR_FOLDER, Path(sysconfig.get_path("stdlib")).resolve()
    is_a_package = {"site-packages", "dist-packages"} & set(file.parts)
    return bool(is_a_package) or any(file.is_relative_to(folder) for folder in folders)


def _parsed(file: Path) -> ast.Module:
    """Empty for a file that Python could not import either."""
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _digest_of_source(file: Path) -> str:
    """Comments and layout do not count."""
    return _digest(ast.unparse(_parsed(file)))


def _sample_of_play(domain: Domain) -> list[str]:
    """Random levels, and sums over some random steps, rounded so that other CPUs agree."""
    rng = np.random.default_rng(0)
    levels = domain.generate(_LEVELS, rng)
    sums: dict[str, float] = {}
    running = np.ones(_LANES, bool)
    with closing(domain.make_env(_LANES)) as env, suppress(SimulatorFailed):
        env.reset(np.arange(_LANES), levels[:_LANES])
        for _ in range(_STEPS):
            step = env.step(random_actions(env.action_space, _LANES, rng))
            for name, values in {**step.observations, "the reward": step.rewards}.items():
                numbers = values[running].astype(float).ravel()
                # Unequal weights, so that it counts where a number stands.
                sums[name] = sums.get(name, 0) + numbers @ np.linspace(1, 2, len(numbers))
            running &= ~step.done
            if not running.any():
                break
    rounded = [f"{total:.4g}" for total in sums.values()]
    return [_digest(levels.astype(np.float32).tobytes().hex()), *rounded]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
