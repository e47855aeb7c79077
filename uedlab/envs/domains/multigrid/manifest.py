"""The maze domain's ids, settings, suites and presets. Importing this is cheap."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from uedlab.config.recipes import built_in_presets, built_in_recipes
from uedlab.envs.domains.multigrid.ids import TASKS
from uedlab.envs.grid.settings import GridSettings
from uedlab.envs.manifest import (
    ACCEL_PAPER,
    REPLAY_PAPER,
    Manifest,
    Reference,
    WorstCaseSet,
    references,
)
from uedlab.util.sections import Settings, setting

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


class MazeSettings(GridSettings):
    """Mazes"""

    shapes_student = ("use_global_critic", "use_global_policy")
    only_through_levels = ("redraw_start_direction",)
    training_only = ("maze_edits", "goal_move_prob", "winding_share", "reorient_children")

    redraw_start_direction: bool = setting(
        False, "Draw a new heading whenever a stored level is loaded, as dcd does."
    )
    maze_edits: Literal["overwrite", "toggle", "lengthen", "mixed"] = setting(
        "overwrite",
        "An edit overwrites a cell, as in dcd; toggles a wall; toggles two unless a solver finds "
        "that this shortens the path; or, as in minimax, does one of nothing, a toggle and a goal "
        "move.",
    )
    goal_move_prob: float = setting(
        0.05,
        "In toggling and lengthening edits, the share of toggles that move the goal.",
        ge=0,
        le=1,
    )
    winding_share: float = setting(
        0.0,
        "The share of new solvable training levels that first get 600 lengthening edits.",
        ge=0,
        le=1,
    )
    use_global_critic: bool = setting(False, "The critic also sees the whole grid.")
    use_global_policy: bool = setting(False, "The student sees the whole grid, not its view.")

    def idle(self, settings: Settings) -> Mapping[str, str]:
        idle = {}
        task = TASKS[settings.env_name]
        by_method = f"with {settings.method}, which"
        if not settings.uses("generate"):
            idle["winding_share"] = f"{by_method} makes its own levels"
        elif task.family != "design" or task.fixed:
            idle["winding_share"] = f"on {settings.env_name}"
        if not settings.uses("reload"):
            idle["redraw_start_direction"] = f"{by_method} stores no levels"
        if not settings.uses("mutate"):
            idle["maze_edits"] = idle["reorient_children"] = f"{by_method} edits no levels"
        toggles = settings.uses("mutate") and self.maze_edits in ("toggle", "lengthen")
        if not (toggles or (self.winding_share and "winding_share" not in idle)):
            idle["goal_move_prob"] = idle.get(
                "maze_edits", "without --maze_edits toggle or lengthen"
            )
        if task.family != "design" or task.fixed:
            idle["use_reset_random_dr"] = f"on {settings.env_name}"
        return idle

    def name_parts(self, spelled: Mapping[str, str], settings: Settings) -> Mapping[str, str]:
        return {"last": "-global" * self.use_global_critic}

    @property
    def fully_observed(self) -> bool:
        return self.use_global_critic or self.use_global_policy


def _ids(*names: str) -> tuple[str, ...]:
    return tuple(f"MultiGrid-{name}-v0" for name in names)


_IN_BOTH_SUITES = _ids(
    "SixteenRooms",
    "SixteenRoomsFewerDoors",
    "Labyrinth",
    "Labyrinth2",
    "Maze",
    "Maze2",
    "LargeCorridor",
    "PerfectMazeMedium",
)

MANIFEST = Manifest(
    name="multigrid",
    env_ids=tuple(TASKS),
    domain="uedlab.envs.domains.multigrid.domain:MazeDomain",
    settings=MazeSettings,
    networks={
        "conv": "uedlab.envs.domains.multigrid.networks:ConvStudent",
        "planes": "uedlab.envs.domains.multigrid.networks:PlanesStudent",
        "planes_skip": "uedlab.envs.domains.multigrid.networks:SkipStudent",
    },
    teacher_networks={
        "conv": "uedlab.envs.domains.multigrid.teachers:ConvTeacher",
        "planes": "uedlab.envs.domains.multigrid.teachers:PlanesTeacher",
    },
    suites={
        "maze12": _IN_BOTH_SUITES
        + _ids("Maze3", "SmallCorridor", "SimpleCrossingS11N5", "FourRooms"),
        "maze": _IN_BOTH_SUITES + _ids("PerfectMazeLarge", "PerfectMazeXL"),
        "maze7": (
            *_ids("SixteenRooms", "Labyrinth", "Labyrinth2", "Maze", "Maze2", "SmallCorridor"),
            "MultiGrid-SimpleCrossingS11N5-v0",
        ),
    },
    eval_env_ids=_ids("Labyrinth"),
    test_env_ids=_ids("SixteenRooms", "Labyrinth", "Maze"),
    recipes=built_in_recipes("maze"),
    presets=built_in_presets("maze_", "mg_"),
    references=REFERENCES,
    worst_case=WorstCaseSet(
        "MultiGrid-GoalLastAdversarialEnv60-v0",
        10_000,
        "uedlab.envs.domains.multigrid.families:worst_case_pool",
    ),
    keys="left=0,right=1,up=2",
    best_return=1,
    is_default=True,
    pretrained={"maze": Path(__file__).parent / "pretrained-maze"},
)
