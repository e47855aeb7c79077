"""Methods by name. Importing this is cheap: a method's code loads when it is used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from uedlab.arguments import MethodSwitches
from uedlab.curricula.settings import (
    AccelSettings,
    ALPSettings,
    CloningSettings,
    LearnabilitySettings,
    MutationSettings,
    ParallelSettings,
    RepairedSettings,
    ReplaySettings,
    SFLSettings,
    TeacherSettings,
)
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
    # What it starts from on a domain that recommends nothing for it.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # Whether it plays only through `play` and learns from whole rollouts, as torchrun needs.
    can_split: bool = False

    @property
    def all_switches(self) -> dict[str, Any]:
        return MethodSwitches(ued_algo="domain_randomization").model_dump() | dict(self.switches)


methods: Registry[MethodEntry] = Registry("method", "uedlab.methods")

_HERE = "uedlab.curricula.methods"
_ROBUST = {"use_plr": True, "no_exploratory_grad_updates": True}
_REPLAYING = {
    "level_replay_strategy": "positive_value_loss",
    "level_replay_seed_buffer_size": 1000,
    "level_replay_rho": 0.1,
    "level_replay_temperature": 0.3,
}
_BY_CHANCE = {**_REPLAYING, "level_replay_schedule": "fixed", "level_replay_prob": 0.5}
_TAUGHT: list[type[Section]] = [TeacherSettings, CloningSettings]


def _with_teacher(ued_algo: str, summary: str) -> MethodEntry:
    method, switches = f"{_HERE}.paired:PAIRED", {"ued_algo": ued_algo}
    return MethodEntry(method, summary, _TAUGHT, ["make_design_env"], switches=switches)


_BUILT_IN = {
    "dr": MethodEntry(
        f"{_HERE}.dr:DomainRandomization", "a fresh random level for every episode", can_carry=True
    ),
    "plr": MethodEntry(
        f"{_HERE}.plr:PLR",
        "replays high-scoring levels",
        [ReplaySettings],
        switches={"use_plr": True},
        defaults=_BY_CHANCE,
    ),
    "robust_plr": MethodEntry(
        f"{_HERE}.plr:PLR",
        "PLR that learns from replay only",
        [ReplaySettings],
        switches=_ROBUST,
        defaults=_BY_CHANCE,
    ),
    "accel": MethodEntry(
        f"{_HERE}.accel:ACCEL",
        "Robust PLR that edits replayed levels",
        [ReplaySettings, AccelSettings],
        needs=["mutate"],
        switches={**_ROBUST, "use_editor": True},
        defaults={**_BY_CHANCE, "level_replay_prob": 0.8, "level_editor_prob": 1, "num_edits": 3},
    ),
    "parallel_plr": MethodEntry(
        f"{_HERE}.parallel:ParallelPLR",
        "Robust PLR with fresh and replayed levels in one rollout",
        [ParallelSettings],
        switches=_ROBUST,
        defaults=_REPLAYING,
    ),
    "parallel_accel": MethodEntry(
        f"{_HERE}.parallel:ParallelACCEL",
        "the same, with edited levels too",
        [ParallelSettings, MutationSettings],
        needs=["mutate"],
        switches={**_ROBUST, "use_editor": True},
        defaults={**_REPLAYING, "num_edits": 3},
    ),
    "paired": _with_teacher("paired", "a teacher seeks levels that only an antagonist solves"),
    "flexible_paired": _with_teacher("flexible_paired", "the better student is the antagonist"),
    "minimax": _with_teacher("minimax", "a teacher seeks levels that the student fails"),
    "repaired": MethodEntry(
        f"{_HERE}.repaired:REPAIRED",
        "a teacher's levels pass through replay buffers",
        [*_TAUGHT, ReplaySettings, RepairedSettings],
        needs=["make_design_env"],
        switches={**_ROBUST, "ued_algo": "paired"},
        defaults=_BY_CHANCE,
    ),
    "alp_gmm": MethodEntry(
        f"{_HERE}.alp_gmm:ALPGMM",
        "draws levels from where returns are changing most",
        [ALPSettings],
        needs=["from_unit"],
        can_carry=True,
        switches={"ued_algo": "alp_gmm"},
    ),
    "sfl": MethodEntry(
        f"{_HERE}.sfl:SFL",
        "searches fresh levels for those solved only sometimes",
        [SFLSettings],
        can_carry=True,
        defaults={"sfl_num_candidates": 1000, "sfl_keep": 100, "sfl_interval": 20},
    ),
    "learnability": MethodEntry(
        f"{_HERE}.learnability:Learnability",
        "replays and edits levels that are solved only sometimes",
        [LearnabilitySettings],
        can_carry=True,
        defaults={"num_edits": 3},
    ),
}
for _name, _entry in _BUILT_IN.items():
    # The parallel methods learn from some lanes only, and those would all lie on one rank.
    methods.register(_name, replace(_entry, can_split=ParallelSettings not in _entry.settings))
methods.mark_built_in()


def method_named_by(switches: MethodSwitches) -> str:
    """The method that dcd runs with these switches."""
    for name in ("no_exploratory_grad_updates", "use_editor"):
        if getattr(switches, name) and not switches.use_plr:
            raise UserError(f"--{name} needs --use_plr true.")
    if switches.ued_algo == "alp_gmm" and switches.use_plr:
        raise UserError("--ued_algo alp_gmm keeps no buffer, so it cannot run with --use_plr.")
    if switches.ued_algo != "domain_randomization":
        if switches.use_editor:
            raise UserError(
                f"--use_editor needs --ued_algo domain_randomization, not {switches.ued_algo}."
            )
        return "repaired" if switches.use_plr else switches.ued_algo
    if switches.use_editor:
        return "accel"
    if switches.no_exploratory_grad_updates:
        return "robust_plr"
    return "plr" if switches.use_plr else "dr"
