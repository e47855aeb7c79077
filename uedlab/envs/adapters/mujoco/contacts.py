"""Making a geom's friction the friction of its contacts.

MuJoCo mixes two surfaces' frictions, by default taking the larger, so a floor of 0.1 grips a foot
of 2 just as a floor of 1.9 does. A contact `<pair>` has a friction of its own. So each contact of a
named geom gets a pair, whose other properties are those that the contact had anyway.
"""

import copy
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from uedlab.envs.adapters.mujoco.parts import ADDED_NAME, FACTOR, name_of, pair_friction
from uedlab.envs.adapters.mujoco.targets import Quantity, as_factor, joined
from uedlab.util.errors import UserError

_TWO_BALLS = """<mujoco><worldbody><geom size="1"/>
<body pos="0 0 1"><freejoint/><geom size="1"/></body></worldbody></mujoco>"""
# What MuJoCo reads when it mixes two surfaces.
_MIXED_FIELDS = ("condim", "priority", "friction", "solref", "solimp", "solmix", "adhesion")
_MIXING_OPTIONS = ("fricmix", "solmix")


class Frictions:
    """Which parameter decides the friction of each contact.

    Args:
        model: The `MjModel` of the user's file.
        quantities: What each parameter sets in it.
        ranged: The parameters that are ranges. They outrank those with a fixed value.
    """

    def __init__(
        self, model: Any, quantities: Mapping[str, Quantity], ranged: Collection[str]
    ) -> None:
        self._model = model
        self._ranged = ranged
        self._names = _names_by_row(model, quantities, "geom_friction")

    def model_with_pairs(self, path: Path) -> Any:
        """The model, with a pair for each contact in which another surface would have a say."""
        model = self._model
        missing = [geoms for geoms in self._contacts() if self._needs_pair(*geoms)]
        if not missing:
            return model
        spec = mujoco.MjSpec.from_file(str(path))
        spec.compile()  # which numbers its geoms
        geom_specs = {geom.id: geom for geom in spec.geoms}
        balls = mujoco.MjModel.from_xml_string(_TWO_BALLS)
        for geoms in missing:
            for geom in geoms:
                geom_specs[geom].name = geom_specs[geom].name or f"{ADDED_NAME}{geom}"
            contact = _mixed_contact(model, geoms, balls)
            spec.add_pair(
                geomname1=geom_specs[geoms[0]].name,
                geomname2=geom_specs[geoms[1]].name,
                condim=contact.dim,
                friction=contact.friction,
                solref=contact.solref,
                solreffriction=contact.solreffriction,
                solimp=contact.solimp,
                adhesion=contact.adhesion,
                margin=model.geom_margin[geoms].sum(),
                gap=model.geom_gap[geoms].sum(),
            )
        return spec.compile()

    def with_pairs(self, model: Any, quantities: Mapping[str, Quantity]) -> dict[str, Quantity]:
        """The quantities of `model_with_pairs`, in which a geom's friction also sets its pairs'."""
        named_pairs = _names_by_row(model, quantities, "pair_friction")
        pairs: dict[str, list[Quantity]] = {}
        for pair in range(model.npair):
            if pair in named_pairs:
                continue
            name = self._decider(model.pair_geom1[pair], model.pair_geom2[pair])
            if name:
                friction = pair_friction(model, pair)
                is_factor = name.endswith(FACTOR)
                pairs.setdefault(name, []).append(
                    as_factor(model, friction) if is_factor else friction
                )
        extended = dict(quantities)
        for name, frictions in pairs.items():
            # The contact with the most grip is taken for the one that matters, such as a foot's.
            value = max(friction.value for friction in frictions)
            extended[name] = Quantity(value, joined([quantities[name], *frictions]).targets)
        return extended

    def require_no_flex(self) -> None:
        """Refuse a geom whose friction a flex would mix with its own. A flex can have no pair."""
        model = self._model
        for geom, name in self._names.items():
            touches = model.flex_contype & model.geom_conaffinity[geom]
            touches |= model.flex_conaffinity & model.geom_contype[geom]
            if ((touches != 0) & (model.flex_priority >= model.geom_priority[geom])).any():
                raise UserError(
                    f"{name} would be mixed with the friction of a flex that touches it. Give the "
                    "geom a higher `priority` than the flex in the MJCF file."
                )

    def _contacts(self) -> list[list[int]]:
        """The geoms that can touch without a pair, two by two, of which one is named."""
        model = self._model
        paired = set(map(frozenset, zip(model.pair_geom1, model.pair_geom2, strict=True)))
        touching = {
            frozenset((geom, other))
            for geom in self._names
            for other in np.flatnonzero(_can_touch(model, geom)).tolist()
        }
        return sorted(map(sorted, touching - paired))

    def _needs_pair(self, first: int, second: int) -> bool:
        name = self._decider(first, second)
        if name is None or self._names.get(first) == self._names.get(second):
            return False
        geom, other = (first, second) if self._names.get(first) == name else (second, first)
        return self._model.geom_priority[geom] <= self._model.geom_priority[other]

    def _decider(self, first: int, second: int) -> str | None:
        """The parameter that sets the friction between two geoms. None leaves it to MuJoCo."""
        geoms = [first, second]
        names = {self._names[geom] for geom in geoms if geom in self._names}
        names = {name for name in names if name in self._ranged} or names
        if len(names) == 1:
            return names.pop()
        # Two feet may each have a range, though they can bump into each other. The ground and a
        # foot may not, since one range would hide the other where it matters most.
        is_with_ground = (self._model.body_treeid[self._model.geom_bodyid[geoms]] < 0).any()
        if is_with_ground and any(name in self._ranged for name in names):
            raise UserError(
                f"{' and '.join(sorted(names))} both set the friction between the geoms "
                f"{name_of(self._model, 'geom', first)} and {name_of(self._model, 'geom', second)}"
                ", and a contact has only one. Keep one of the two ranges."
            )
        return None


def _names_by_row(model: Any, quantities: Mapping[str, Quantity], field: str) -> dict[int, str]:
    """The parameter that sets each row of a field, where any does."""
    width = getattr(model, field).shape[1]
    return {
        place // width: name
        for name, quantity in quantities.items()
        for target in quantity.targets
        if target.field == field
        for place in target.places.tolist()
    }


def _can_touch(model: Any, geom: int) -> np.ndarray:
    """(geoms,) which others pass MuJoCo's collision filters with this one."""
    bodies = model.geom_bodyid
    welds = model.body_weldid[bodies]  # bodies with no joint between them count as one
    is_fixed = model.body_treeid[bodies] < 0
    shared_bits = model.geom_contype & model.geom_conaffinity[geom]
    shared_bits |= model.geom_conaffinity & model.geom_contype[geom]
    touches = (shared_bits != 0) & (welds != welds[geom]) & ~(is_fixed & is_fixed[geom])

    if not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT):
        parents = model.body_weldid[model.body_parentid[welds]]
        is_kin = (parents == welds[geom]) | (welds == parents[geom])
        is_with_world = (welds == 0) | (welds[geom] == 0)
        touches &= ~is_kin | is_with_world

    signatures = (np.minimum(bodies, bodies[geom]) << 16) + np.maximum(bodies, bodies[geom])
    return touches & ~np.isin(signatures, model.exclude_signature)


def _mixed_contact(model: Any, geoms: list[int], balls: Any) -> Any:
    """Let MuJoCo mix two geoms' surfaces, by giving them to two balls that overlap."""
    # Releases of MuJoCo differ in which of these they have.
    for field in (f"geom_{name}" for name in _MIXED_FIELDS):
        if hasattr(model, field):
            getattr(balls, field)[:] = getattr(model, field)[geoms]
    for option in _MIXING_OPTIONS:
        if hasattr(model.opt, option):
            setattr(balls.opt, option, getattr(model.opt, option))
    data = mujoco.MjData(balls)
    mujoco.mj_setConst(balls, data)
    mujoco.mj_forward(balls, data)
    return copy.copy(data.contact[0])
