"""The `data` that a task's functions read: `mujoco.batch`, with no field left out of date."""

from typing import Any

import mujoco
import numpy as np
from mujoco import mjtStage
from mujoco.batch import Batch

# Fields that `mj_forward` leaves out, and the function that works out each.
EXTRA_FIELDS = {
    "cfrc_ext": mujoco.mj_rnePostConstraint,
    "cfrc_int": mujoco.mj_rnePostConstraint,
    "cacc": mujoco.mj_rnePostConstraint,
    "subtree_linvel": mujoco.mj_subtreeVel,
    "subtree_angmom": mujoco.mj_subtreeVel,
}
# The beginnings of the names of fields that need only positions and velocities.
_KINEMATIC = ("x", "geom_x", "site_x", "cam_x", "subtree_", "cvel", "cinert")


class Lanes(Batch):
    """A batch that works out whichever fields are read, from the first time that each is.

    Args:
        model: The `MjModel`.
        num_lanes: How many.
        threads: How many threads step them.
        frame_skip: Physics steps for each action.
        persistent: Whether each lane has an `MjData` of its own, as `EXTRA_FIELDS` need.

    Attributes:
        dt: The seconds of one action.
        stage: How far `mj_forward` must go after a step for the fields that are read.
        extras: By name, the (lanes, ...) values of those `EXTRA_FIELDS` that are read.
    """

    def __init__(
        self, model: Any, num_lanes: int, threads: int, frame_skip: int, persistent: bool
    ) -> None:
        super().__init__(model, num_lanes, threads, persistent=persistent)
        self.dt = model.opt.timestep * frame_skip
        # The next step goes on from this stage, so it costs next to nothing.
        self.stage = mjtStage.mjSTAGE_VEL
        self.extras: dict[str, np.ndarray] = {}
        self._rows: dict[str, np.ndarray] = {}
        self._scratch = mujoco.MjData(model)

    def bind(self, name: str) -> np.ndarray:
        if name not in self._rows:
            self._rows[name] = self._first_read(name)
        return self._rows[name]

    def _first_read(self, name: str) -> np.ndarray:
        if name in EXTRA_FIELDS:
            rows = np.zeros((self.nsim, *getattr(self._scratch, name).shape))
            self.extras[name] = rows
        else:
            rows = super().bind(name)
            if rows.flags.writeable:  # a part of the state, which is never out of date
                return rows
        if self._needs_forces(name):
            self.stage = mjtStage.mjSTAGE_ACC
        self.forward()
        self.work_out_extras(np.arange(self.nsim))
        return rows

    def _needs_forces(self, name: str) -> bool:
        if name == "sensordata":
            return bool((self.model.sensor_needstage == int(mjtStage.mjSTAGE_ACC)).any())
        return not name.startswith(_KINEMATIC)

    def work_out_extras(self, lanes: np.ndarray) -> None:
        """Bring `extras` up to date in these lanes."""
        if not self.extras:
            return
        # A lane's model is slow to copy, and no parameter changes how contact forces add up.
        shares_model = self.extras.keys() == {"cfrc_ext"}
        for lane in lanes.tolist():
            data = self.get_data(lane, self._scratch)
            model = self.model if shares_model else self.get_model(lane)
            for name, rows in self.extras.items():
                EXTRA_FIELDS[name](model, data)
                rows[lane] = getattr(data, name)
