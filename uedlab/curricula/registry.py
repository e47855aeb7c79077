"""Methods by name. Importing this is cheap: a method's code loads when it is used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from uedlab.arguments import MethodSwitches
from uedlab.curricula.settings import AccelSettings, LearnabilitySettings, ReplaySettings
from uedlab.util.errors import UserError
from uedlab.util.registry import Registry
from uedlab.util.settings import Section


@dataclass(frozen=True)
class MethodEntry:
    # A `Method` subclass, or "module:Class" to import it on first use.
    method: Any
    summary: str = ""
    settings: Sequence[type[Section]] = ()
    # The optional parts of a domain that it cannot do without.
    needs: Sequence[str] = ()
    # Whether it trains on every step and judges levels by outcomes alone, as carrying needs.
    can_carry: bool = False
    # The values of dcd's switches that differ from plain domain randomisation.
    switches: Mapping[str, Any] = field(default_factory=dict)

    @property
    def all_switches(self) -> dict[str, Any]:
        return MethodSwitches(ued_algo="domain_randomization").model_dump() | dict(self.switches)


methods: Registry[MethodEntry] = Registry("method", "uedlab.methods")

_HERE = "uedlab.curricula.methods"
_ROBUST = {"use_plr": True, "no_exploratory_grad_updates": True}
_BUILT_IN = {
    "dr": MethodEntry(
        f"{_HERE}.dr:DomainRandomization", "a fresh random level for every episode", can_carry=True
    ),
    "plr": MethodEntry(
        f"{_HERE}.plr:PLR",
        "replays high-scoring levels",
        [ReplaySettings],
        switches={"use_plr": True},
    ),
    "robust_plr": MethodEntry(
        f"{_HERE}.plr:PLR", "PLR that learns from replay only", [ReplaySettings], switches=_ROBUST
    ),
    "accel": MethodEntry(
        f"{_HERE}.accel:ACCEL",
        "Robust PLR that edits replayed levels",
        [ReplaySettings, AccelSettings],
        needs=["mutate"],
        switches={**_ROBUST, "use_editor": True},
    ),
    "learnability": MethodEntry(
        f"{_HERE}.learnability:Learnability",
        "replays and edits levels that are solved only sometimes",
        [LearnabilitySettings],
        can_carry=True,
    ),
}
for _name, _entry in _BUILT_IN.items():
    methods.register(_name, _entry)


def method_named_by(switches: MethodSwitches) -> str:
    """The method that dcd runs with these switches."""
    for name in ("no_exploratory_grad_updates", "use_editor"):
        if getattr(switches, name) and not switches.use_plr:
            raise UserError(f"--{name} needs --use_plr true.")
    if switches.ued_algo != "domain_randomization":
        raise UserError(
            f"--ued_algo {switches.ued_algo} is not available yet. "
            f"Use --ued_algo domain_randomization, or a --method: {', '.join(methods)}."
        )
    if switches.use_editor:
        return "accel"
    if switches.no_exploratory_grad_updates:
        return "robust_plr"
    return "plr" if switches.use_plr else "dr"
