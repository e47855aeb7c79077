"""The folder that a report or a probe writes. Only what uedlab wrote there is ever replaced.

A hidden ledger lists each file that was written, with a digest of its content. A file that is not
listed, or has been edited since, is the user's.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from uedlab.runs.folder import require_known_version
from uedlab.util.errors import UserError, notice
from uedlab.util.files import atomic_write, expand, make_folder, write_text
from uedlab.util.readers import read_text

FORMAT_VERSION = 1
PAGE = "index.html"
_LEDGER = ".written.json"


class OutputFolder:
    """A command's `--out`. Making this writes nothing.

    Args:
        out: The folder, which need not exist.
        command: `report` or `probe`. Neither replaces the other's files.
        names: Every file that the command may ever write, relative to the folder.

    Attributes:
        path: The folder.
        mark: What the page's head must hold.
    """

    def __init__(self, out: str, command: str, names: Iterable[str]) -> None:
        self.path = expand(out)
        self.mark = f'<meta name="generator" content="uedlab {command}">'
        self._command = command
        self._names = list(names)

    @property
    def page(self) -> Path:
        """The page's path."""
        return self.path / PAGE

    @property
    def was_written(self) -> bool:
        """Whether the command has written here before."""
        return bool(self._ledger() or self._unlisted())

    def check(self, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
        """Make sure that writing would lose nothing.

        Args:
            names: The files that may be written this time.
            inputs: The files that the command reads.

        Raises:
            UserError: If one of `names` is the user's, or one of `inputs` would be replaced.
        """
        nearest = next(path for path in (self.path, *self.path.parents) if os.path.lexists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise UserError(f"cannot make --out {self.path}: {nearest} is no folder to write in.")
        replaced = {*self._unchanged(), *self._unlisted()}
        places = {(self.path / name).resolve() for name in replaced}
        for path in inputs:
            if path.resolve() in places:
                raise UserError(
                    f"{path} is an input, and this {self._command} would replace it; give another "
                    "--out."
                )
        for name in names:
            if os.path.lexists(self.path / name) and name not in replaced:
                raise UserError(
                    f"{self.path / name} is not as a {self._command} wrote it, and would be lost; "
                    "move it, or give another --out."
                )

    def write(self, contents: Mapping[str, str | bytes]) -> None:
        """Write these files, by their names, in place of all that the command wrote before."""
        files = {name: _encoded(content) for name, content in contents.items()}
        self.check(files)
        make_folder(self.path, "--out")
        self._move_aside(self._unlisted())
        earlier = self._unchanged()
        digests = {name: [_digest(content)] for name, content in files.items()}
        # Until all is written, a file may have either content, and is ours with both.
        self._save_ledger(
            {name: earlier.get(name, []) + digests.get(name, []) for name in earlier | digests}
        )
        for name in earlier.keys() - files.keys():
            (self.path / name).unlink()
        for name, content in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            with atomic_write(self.path / name) as file:
                file.write(content)
        self._save_ledger(digests)

    def _ledger(self) -> dict[str, list[str]]:
        path = self.path / _LEDGER
        if not path.is_file():
            return {}
        try:
            record = json.loads(read_text(path))
            require_known_version(record["format_version"], FORMAT_VERSION, path)
            files = {name: list(digests) for name, digests in record["files"].items()}
            return files if record["command"] == self._command else {}
        except UserError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(f"{path} is damaged. Delete it, or give another --out.") from None

    def _save_ledger(self, files: Mapping[str, list[str]]) -> None:
        record = {"format_version": FORMAT_VERSION, "command": self._command, "files": files}
        write_text(self.path / _LEDGER, json.dumps(record, indent=2) + "\n")

    def _existing(self) -> list[str]:
        return [name for name in self._names if (self.path / name).is_file()]

    def _unchanged(self) -> dict[str, list[str]]:
        """The ledger's entries whose files are still as they were written."""
        ledger = self._ledger()
        return {
            name: ledger[name]
            for name in self._existing()
            if name in ledger and _digest((self.path / name).read_bytes()) in ledger[name]
        }

    def _unlisted(self) -> list[str]:
        """The files beside a page of ours that has no ledger. Any may be ours, or the user's."""
        is_ours = self.page.is_file() and self.mark.encode() in self.page.read_bytes()
        return self._existing() if is_ours and not self._ledger() else []

    def _move_aside(self, names: list[str]) -> None:
        if not names:
            return
        places = (self.path / f"earlier-{number}" for number in count(1))
        aside = next(place for place in places if not os.path.lexists(place))
        # The page goes last, since it is what vouches for the others.
        for name in sorted(names, key=lambda name: name == PAGE):
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(aside / name)
        notice(f"Moved the earlier {self._command} to {aside}.")


def _encoded(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
