"""What trials have shown of a task. A run makes its domain often, but plays each trial once."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

# By the domain's class, its task, the trial's name and the trial's arguments.
Findings = dict[tuple[Any, ...], Any]
Result = TypeVar("Result")

_of_this_run: ContextVar[Findings | None] = ContextVar("findings", default=None)


@contextmanager
def sharing(findings: Findings) -> Iterator[None]:
    """In here, domains of one task share their findings.

    They last for one run only, since the user may change the env before the next.

    Args:
        findings: The run's store, which is added to.
    """
    token = _of_this_run.set(findings)
    try:
        yield
    finally:
        _of_this_run.reset(token)


def once_per_run(trial: Callable[..., Result]) -> Callable[..., Result]:
    """Decorate `trial(domain, ...)`, so that it is played once for all domains of one task.

    Args:
        trial: Its domain says what makes it the same task by a hashable attribute `task_key`.
            A domain without one shares nothing.

    Returns:
        A function with the same arguments and results.
    """

    @wraps(trial)
    def remembered(domain: Any, *arguments: Hashable, **keywords: Hashable) -> Result:
        findings = _of_this_run.get()
        if findings is None or not hasattr(domain, "task_key"):
            return trial(domain, *arguments, **keywords)
        key = (type(domain), domain.task_key, trial, arguments, *keywords.items())
        if key not in findings:
            findings[key] = trial(domain, *arguments, **keywords)
        return findings[key]

    return remembered
