"""The students to evaluate, and what tells one run from another of the same name."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from uedlab.arguments import comma_list
from uedlab.evaluation.conditions import differences, listed
from uedlab.evaluation.settings import EvalSettings
from uedlab.runs.checkpoint import load_checkpoint, load_from_run
from uedlab.runs.folder import RunFolder
from uedlab.runs.identity import experiment_of
from uedlab.runs.policy import Policy, load_policy
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand
from uedlab.util.plugins import load_plugins
from uedlab.util.sections import from_keywords

_NEED_A_RUN = ("base_path", "model_tar", "model_name", "strip", "result_path", "accumulator")


@dataclass(frozen=True)
class Student:
    """A policy to evaluate, and where it came from."""

    policy: Policy
    # None for a policy that came from Python.
    run: RunFolder | None
    # The run when the policy was loaded, as its record keeps it. It may be training still.
    origin: Mapping[str, Any]

    @classmethod
    def of(cls, run: RunFolder, options: EvalSettings) -> "Student":
        meta = run.read_meta()
        origin = {
            "date_start": meta.get("date_start"),
            "finished": meta.get("successful"),
            "settings": identity_of(meta["args"]),
            "weights": weights_digest(run, options.model_tar, options.model_name),
        }
        return cls(load_policy(run.path, options.model_tar, options.model_name), run, origin)

    @property
    def name(self) -> str:
        return self.run.path.name if self.run else "policy"


def identity_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's experiment and its seed."""
    return experiment_of(settings) | {"seed": settings.get("seed")}


def weights_digest(run: RunFolder, checkpoint: str, role: str = "agent") -> str | None:
    """Names a student by its weights. None if they cannot be read."""
    try:
        if run.is_from_dcd:
            state = load_from_run(run, checkpoint)
        else:  # even another run's checkpoint has a digest, which shows that it was replaced
            state = load_checkpoint(run.checkpoint(checkpoint))
        weights = state["agent_state_dict"][role]
    except (UserError, KeyError):
        return None
    found = hashlib.sha256()
    for name in sorted(weights):
        values = weights[name]
        # Records name students by this digest, so what a migration adds must be no part of it.
        if name == "codes._extra_state" or not hasattr(values, "numpy"):
            continue
        if name.split(".")[-2:] == ["normalizer", "_extra_state"]:
            values = values[:4]
        found.update(values.detach().double().numpy().tobytes())
    return found.hexdigest()[:16]


def chosen_students(options: EvalSettings) -> list[Student]:
    """Those of `--xpid` or `--prefix`, in the order of the CSV's columns."""
    if options.prefix is None:
        if options.max_seeds is not None:
            warn("--max_seeds has no effect without --prefix.")
        return [Student.of(RunFolder.under(options.base_path, options.xpid), options)]
    if options.xpid != EvalSettings().xpid:
        warn("--prefix overrides --xpid.")
    base = expand(options.base_path)
    numbered = with_prefix(base.glob("*_*/"), options.prefix)
    if not numbered:
        raise UserError(f"no run in {base} is named {options.prefix}*_<digits>.")
    students = [Student.of(RunFolder.existing(p), options) for p in numbered[: options.max_seeds]]
    _warn_unless_seeds_of_one_setting(students, options)
    return students


def _warn_unless_seeds_of_one_setting(students: Sequence[Student], options: EvalSettings) -> None:
    settings = [student.origin["settings"] for student in students]
    names = sorted({name for own in settings for name in own} - {"seed"})
    unlike = differences({f"--{name}": own.get(name) for name in names} for own in settings)
    if unlike:
        warn(f"the means pool runs that differ in {listed(unlike)}.")
    first: dict[str, Student] = {}
    for student in students:
        other = first.setdefault(student.origin["weights"], student)
        if other is not student:
            warn(f"{student.name} has the weights of {other.name}, so the means count them twice.")
        if student.origin["finished"] is False and options.model_tar in ("model", "model.tar"):
            warn(f"{student.name} has not finished training.")


def students_of_call(
    policy: Policy | str | PathLike[str] | None, flags: Mapping[str, Any]
) -> tuple[list[Student], EvalSettings]:
    """What a Python call asks for. `policy`, if there is one, takes the place of `xpid`."""
    options = from_keywords(EvalSettings, flags)
    load_plugins(comma_list(options.plugin))
    if policy is None:
        return chosen_students(options), options
    refuse(flags, ("xpid", "prefix", "max_seeds"), "beside a policy or run")
    if isinstance(policy, Policy):
        refuse(flags, _NEED_A_RUN, "to a policy that is already loaded; give its run instead")
        return [Student(policy, None, {})], options
    name = fspath(policy)
    run = RunFolder.existing(expand(options.base_path) / name if "base_path" in flags else name)
    return [Student.of(run, options)], options.model_copy(update={"xpid": run.path.name})


def refuse(flags: Mapping[str, Any], names: Sequence[str], where: str) -> None:
    """Raise `UserError` if one of `names` is among a call's keywords, and not switched off."""
    given = [n for n in names if flags.get(n) is not None and flags[n] is not False]
    if given:
        raise UserError(f"{', '.join(given)} cannot apply {where}.")


def with_prefix(folders: Iterable[Path], prefix: str) -> list[Path]:
    """Those named `<prefix>*_<digits>`, in the order of an eval CSV's columns."""
    named = ((re.fullmatch(r"(.*)_(\d+)", f.name), f) for f in folders if f.name.startswith(prefix))
    return [path for *_, path in sorted((m[1], int(m[2]), path) for m, path in named if m)]
