"""The Formula 1 centre lines. Their licence is non-commercial, so each user fetches them."""

import hashlib
import json
import os
import re
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from uedlab.config.flags import Parser
from uedlab.envs.domains.carracing.manifest import F1_LIMITS
from uedlab.envs.domains.carracing.track import checked_line, line_from_text
from uedlab.util.errors import UserError, notice, unknown, warn
from uedlab.util.files import atomic_write, expand
from uedlab.util.readers import MAX_TEXT_BYTES, in_file, read_text

URL = (
    "https://raw.githubusercontent.com/facebookresearch/dcd/"
    "72991be64f7571ec962b14489b151b3fd997f1bc/envs/box2d/racetracks/formula1.py"
)
SHA256 = "1fc9dd506a291e3fd442c975ae63dde4b68fb3f8331db765412d53c18a71b089"
LICENCE = (
    "The F1 tracks come from facebookresearch/dcd under CC BY-NC 4.0: non-commercial use only, "
    "with credit. See https://creativecommons.org/licenses/by-nc/4.0/"
)
MISSING = "the F1 tracks are not here; get them with `uedlab tracks fetch`"
_TRACK = re.compile(r"name='(\w+)',\s*xy\s*=\s*(\[.*?\]\s*\])", re.DOTALL)


def cache_file() -> Path:
    """One array per circuit. The name holds the format's version."""
    return expand(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "uedlab" / "f1-v1.npz"


def load(name: str) -> np.ndarray | None:
    try:
        with cache_file().open("rb") as file, np.load(file) as tracks:
            return tracks.get(name)
    except FileNotFoundError:
        return None
    except (BadZipFile, EOFError, ValueError):
        warn(f"{cache_file()} is damaged.")
        return None


def fetch(source: Path | None = None) -> list[str]:
    """Cache the tracks from the download, a copy of it, or a folder of `<circuit>.csv` files."""
    notice(LICENCE)
    if source is None:
        tracks = _from_source_text(_download())
    elif source.is_dir():
        files = {path.name.lower(): path for path in sorted(source.iterdir())}
        found = {name: files.get(f"{name}.csv".lower()) for name in F1_LIMITS}
        tracks = {name: _from_csv(path) for name, path in found.items() if path}
    else:
        tracks = _from_source_text(text := read_text(source))
        if tracks and hashlib.sha256(text.encode()).hexdigest() != SHA256:
            warn(f"{source} is not dcd's file; scores may not compare with published ones.")
    if not tracks:
        raise UserError(f"{source or URL} holds no F1 track.")
    kept = {
        name: line for name in F1_LIMITS if name not in tracks and (line := load(name)) is not None
    }
    absent = sorted(F1_LIMITS.keys() - tracks.keys() - kept.keys())
    if absent:
        warn(f"still missing: {', '.join(absent)}.")
    cache_file().parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(cache_file()) as file:
        np.savez(file, allow_pickle=False, **kept, **tracks)
    return list(tracks)


def _download() -> str:
    try:
        with urllib.request.urlopen(URL, timeout=30) as response:
            data = response.read(MAX_TEXT_BYTES)
    except (OSError, HTTPException) as error:
        raise UserError(f"cannot download {URL}: {error}. Give a copy with --from.") from None
    if hashlib.sha256(data).hexdigest() != SHA256:
        raise UserError(f"the download from {URL} has the wrong hash; nothing was stored.")
    return data.decode()


def _from_source_text(text: str) -> dict[str, np.ndarray]:
    """The file is Python source. It is only ever searched as text."""
    tracks = {}
    for name, points in _TRACK.findall(text):
        if name in F1_LIMITS:
            try:
                tracks[name] = checked_line(
                    np.array([[x, y] for x, y in json.loads(points)], float)
                )
            except (TypeError, ValueError, RecursionError) as error:
                raise UserError(f"the points of {name} cannot be read: {error}") from None
    return tracks


def _from_csv(path: Path) -> np.ndarray:
    text = read_text(path)
    with in_file(path):
        return line_from_text(text)


def command(words: Sequence[str]) -> None:
    parser = Parser(prog="uedlab tracks", description=LICENCE)
    parser.add_argument("action", help="fetch")
    parser.add_argument(
        "--from", dest="source", metavar="PATH", help="dcd's formula1.py, or a folder of CSVs"
    )
    options = parser.parse_args(words)
    if options.action != "fetch":
        raise unknown("action", options.action, ["fetch"])
    names = fetch(expand(options.source) if options.source else None)
    print(f"Stored {len(names)} tracks in {cache_file()}")
