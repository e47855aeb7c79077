"""Commands for the user to copy. Each runs as printed, from any folder."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from uedlab.arguments import comma_list
from uedlab.util.cores import launched_as
from uedlab.util.files import expand

_MADE_ABSOLUTE = ("log_dir", "config")


def command_line(words: Iterable[str], flags: Mapping[str, Any], used: Mapping[str, Any]) -> str:
    """A `uedlab` command for a shell.

    Args:
        words: What follows `uedlab`, before the flags.
        flags: Values by flag name. Those that only say where things are become absolute paths.
        used: The settings that the command will work with. If one names a file relative to the
            working folder, the command first changes to that folder.
    """
    plugins = [
        str(expand(name)) if name.endswith(".py") else name
        for name in comma_list(flags.get("plugin"))
    ]
    spelled = [
        f"--{name}={expand(value) if name in _MADE_ABSOLUTE and value else value}"
        for name, value in flags.items()
        if name != "plugin"
    ]
    line = shlex.join([*_program(), *words, *(f"--plugin={name}" for name in plugins), *spelled])
    others = (v for k, v in used.items() if k not in (*_MADE_ABSOLUTE, "plugin", "xpid"))
    modules = (name.partition(".")[0] for name in plugins)
    is_local = any(map(_is_here, (*others, *modules)))
    return f"cd {shlex.quote(str(Path.cwd()))} && {line}" if is_local else line


def _program() -> list[str]:
    if (ranks := launched_as().size) > 1:
        torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}"]
        return [*torchrun, "-m", "uedlab"]
    found = shutil.which("uedlab")
    is_ours = found and Path(found).parent == Path(sysconfig.get_path("scripts"))
    return ["uedlab"] if is_ours else [sys.executable, "-m", "uedlab"]


def _is_here(value: Any) -> bool:
    """Whether a value names a file or a module of the working folder."""
    names = filter(None, re.split("[,:]", value)) if isinstance(value, str) else ()
    return any(
        not os.path.isabs(name) and (os.path.exists(name) or os.path.exists(f"{name}.py"))  # noqa: PTH110, PTH117
        for name in names
    )
