"""Gymnasium's walker as numbers, and Box2D's tolerances. A point is a complex number."""

import numpy as np

DT = 1 / 50
GRAVITY = -10.0
VELOCITY_ITERATIONS = 180
POSITION_ITERATIONS = 60
# Shapes touch when their outlines are within SKIN, and may overlap by SLOP uncorrected.
SKIN = 0.02
SLOP = 0.005
ANGULAR_SLOP = np.radians(2)
FRICTION = (2.5 * 0.2) ** 0.5

# The bodies are the hull, then a thigh and a shin for each leg.
HULL = 0
NUM_BODIES = 5
NUM_JOINTS = 4
# The columns of a body's state. Its position is that of its centre of mass.
X, Y, ANGLE, VX, VY, SPIN = range(6)
_LEG = 34 / 30
_HIP = -8j / 30


def _limb(width: float) -> np.ndarray:
    return (
        np.array([-width - _LEG * 1j, width - _LEG * 1j, width + _LEG * 1j, -width + _LEG * 1j]) / 2
    )


def _mass(outline: np.ndarray, density: float) -> tuple[float, complex, float]:
    """A polygon's mass, its centre, and its inertia about that."""
    a, b = outline, np.roll(outline, -1)
    masses = density * (a.conj() * b).imag / 2
    centre = (masses * (a + b) / 3).sum() / masses.sum()
    inertia = (masses * (abs(a) ** 2 + (a.conj() * b).real + abs(b) ** 2) / 6).sum()
    return masses.sum(), centre, inertia - masses.sum() * abs(centre) ** 2


_OUTLINES = [np.array([34 - 8j, 34 + 1j, 6 + 9j, -30 + 9j, -30 - 8j]) / 30]
_OUTLINES += [_limb(8 / 30), _limb(0.8 * 8 / 30)] * 2
_MASSES, CENTRES, _INERTIAS = map(
    np.array, zip(*map(_mass, _OUTLINES, (5, 1, 1, 1, 1)), strict=True)
)
INVERSE_MASS = 1 / _MASSES
INVERSE_INERTIA = 1 / _INERTIAS
NUM_CORNERS = np.array([*map(len, _OUTLINES)])
# Counter-clockwise from the centre of mass. Face k runs from corner k to the next.
CORNERS = np.array([np.resize(outline, 5) for outline in _OUTLINES]) - CENTRES[:, None]
_FACES = np.array([np.resize(np.roll(outline, -1) - outline, 5) for outline in _OUTLINES])
NORMALS = -1j * _FACES / abs(_FACES)

# Joint j holds body j + 1 to its parent: hip, knee, hip, knee.
PARENTS = np.array([HULL, 1, HULL, 3])
PARENT_ANCHORS = np.array([_HIP - CENTRES[HULL], -_LEG / 2 * 1j] * 2)
CHILD_ANCHOR = _LEG / 2
REST_ANGLES = np.array([-0.05, 0, 0.05, 0])
LOWER = np.array([-0.8, -1.6] * 2)
UPPER = np.array([1.1, -0.1] * 2)
MOTOR_SPEEDS = np.array([4.0, 6.0] * 2)
MOTOR_TORQUE = 80.0

START = np.zeros((NUM_BODIES, 6))
_PLACES = 14 / 3 + (10 / 3 + 2 * _LEG) * 1j + CENTRES
_PLACES[1:] -= _HIP + np.array([0.5, 1.5] * 2) * _LEG * 1j
START[:, X] = _PLACES.real
START[:, Y] = _PLACES.imag
START[1:, ANGLE] = [-0.05, -0.05, 0.05, 0.05]
