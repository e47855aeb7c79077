"""Published scores, one per training seed, as released with dcd."""

from uedlab.envs.manifest import ACCEL_PAPER, references

_SOLVED = {
    "bipedal_accel": (0.655, 0.667, 0.577, 0.562, 0.563, 0.638, 0.548, 0.602, 0.47, 0.382),
    "bipedal_dr": (0.18, 0.188, 0.108, 0.157, 0.167, 0.168, 0.098, 0.087, 0.153, 0.18),
    "bipedal_robust_plr": (0.232, 0.197, 0.175, 0.198, 0.225, 0.283, 0.328, 0.282, 0.22, 0.335),
}
_RETURNS = {
    "bipedal_accel": (214.7, 220.4, 199.1, 188.6, 192.3, 220.1, 183.6, 204.6, 158.0, 137.5),
    "bipedal_dr": (64.9, 77.6, 48.3, 59.0, 59.6, 60.8, 44.1, 37.7, 60.1, 76.9),
    "bipedal_robust_plr": (106.0, 87.1, 68.4, 94.1, 102.0, 103.1, 127.8, 115.6, 97.8, 131.5),
}
REFERENCES = [
    *references(_SOLVED, "bipedal", ACCEL_PAPER, "20,000 updates"),
    *references(_RETURNS, "bipedal", ACCEL_PAPER, "20,000 updates", "return"),
]
