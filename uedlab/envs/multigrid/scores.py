"""Known solve rates, one per training seed. The published ones were released with dcd."""

from uedlab.envs.manifest import ACCEL_PAPER, REPLAY_PAPER, Reference, references

_25_WALLS = {
    "mg_25b_dr": (0.3471, 0.3386, 0.6657, 0.3371, 0.2343, 0.4343, 0.6914, 0.4186, 0.3814, 0.4286),
    "mg_25b_minimax": (0.0, 0.0786, 0.0243, 0.0, 0.0, 0.2171, 0.0343, 0.0214, 0.0014, 0.0),
    "mg_25b_paired": (0.5557, 0.3714, 0.1586, 0.2071, 0.43, 0.4243, 0.2943, 0.1086, 0.4429, 0.3057),
    "mg_25b_plr": (0.5471, 0.3643, 0.5629, 0.4714, 0.7286, 0.4057, 0.9329, 0.4686, 0.94, 0.4857),
    "mg_25b_repaired": (0.2814, 0.1671, 0.4514, 0.3657, 0.38, 0.4943, 0.2557, 0.6014, 0.46, 0.3586),
    "mg_25b_robust_plr": (0.31, 0.8943, 0.9243, 0.3, 0.94, 0.7714, 0.4229, 0.7214, 0.7029, 0.78),
}  # fmt: skip
_60_WALLS = {
    "mg_60b_uni_accel_empty": (0.9133, 0.9508, 0.785, 0.95, 0.7742),
    "mg_60b_uni_dr": (0.6317, 0.41, 0.7258, 0.6358, 0.6983),
    "mg_60b_uni_robust_plr": (0.7192, 0.7275, 0.7683, 0.5358, 0.7925),
}
# By preset: its core minutes and its scores.
_OURS = {"maze_fast": (5, (0.964, 0.971, 0.940)), "maze_best": (20, (0.964, 0.977, 0.985))}
REFERENCES = [
    *(
        Reference(
            preset, "maze12", own, "docs/performance.md", f"{minutes} core minutes", published=False
        )
        for preset, (minutes, own) in _OURS.items()
    ),
    *references(_25_WALLS, "maze7", REPLAY_PAPER, "250M steps"),
    *references(_60_WALLS, "maze12", ACCEL_PAPER, "20,000 updates"),
]
