"""How errors and notices reach the user."""

import difflib
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import quote

from gymnasium.error import DependencyNotInstalled

_LISTED_CHOICES = 20
# A shorter credential could not be told from the words and numbers around it.
_SHORTEST_CONCEALED = 6
# Each spelling of the credentials that this process has met.
_credentials: set[str] = set()


def conceal(credential: str) -> None:
    """Keep this text out of all later errors, notices and logs."""
    if len(credential) >= _SHORTEST_CONCEALED:
        in_yaml = credential.replace("'", "''")
        _credentials.update([credential, repr(credential)[1:-1], quote(credential, ""), in_yaml])
        _credentials.add(json.dumps(credential)[1:-1])


def concealed(text: str) -> str:
    """The text without the credentials that `conceal` was given."""
    for credential in sorted(_credentials, key=len, reverse=True):
        text = text.replace(credential, "<hidden>")
    return text


class _Concealing(Exception):
    """Its message may quote an environment's own error, and so that environment's arguments."""

    def __str__(self) -> str:
        return concealed(super().__str__())


class UserError(_Concealing, ValueError):
    """A mistake that the user can fix. The command line prints it and exits with status 2."""


class Diverged(ArithmeticError):
    """Training met a NaN or an infinity."""


class SimulatorFailed(_Concealing, RuntimeError):
    """A simulator raised an error, or its worker process died."""


class Unfinished(_Concealing, RuntimeError):
    """Part of the work could not be done, such as one run of a sweep. The rest is saved."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the run early, after it had saved."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    by_lower = {choice.lower(): choice for choice in choices}
    message = f"unknown {kind} {name!r}."
    for match in difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.3):
        message += f" Did you mean {by_lower[match]!r}?"
    if 0 < len(by_lower) <= _LISTED_CHOICES:
        message += f" Choices: {', '.join(by_lower.values())}."
    return UserError(message)


@contextmanager
def needs_extra(user: str, packages: str) -> Iterator[None]:
    """Import optional packages in here."""
    try:
        yield
    except (ImportError, DependencyNotInstalled):
        raise UserError(f"{user} needs more packages: pip install {packages}") from None


def notice(message: str) -> None:
    print(concealed(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    notice(f"warning: {message}")
