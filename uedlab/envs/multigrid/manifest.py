"""The maze domain's ids, settings, suites and presets. Importing this is cheap."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from uedlab.config.recipes import built_in_presets, built_in_recipes
from uedlab.config.sections import Settings, setting
from uedlab.envs.grid.settings import GridSettings
from uedlab.envs.manifest import Manifest, WorstCaseSet
from uedlab.envs.multigrid.ids import TASKS
from uedlab.envs.multigrid.scores import REFERENCES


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
        idle, task = {}, TASKS[settings["env_name"]]
        by_method = f"with {settings['method']}, which"
        if not settings.uses("generate"):
            idle["winding_share"] = f"{by_method} makes its own levels"
        elif task.family != "design" or task.fixed:
            idle["winding_share"] = f"on {settings['env_name']}"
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
            idle["use_reset_random_dr"] = f"on {settings['env_name']}"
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
    domain="uedlab.envs.multigrid.domain:MazeDomain",
    settings=MazeSettings,
    networks={
        "conv": "uedlab.envs.multigrid.networks:ConvStudent",
        "planes": "uedlab.envs.multigrid.networks:PlanesStudent",
        "planes_skip": "uedlab.envs.multigrid.networks:SkipStudent",
    },
    teacher_networks={
        "conv": "uedlab.envs.multigrid.teachers:ConvTeacher",
        "planes": "uedlab.envs.multigrid.teachers:PlanesTeacher",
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
        "uedlab.envs.multigrid.families:worst_case_pool",
    ),
    keys="left=0,right=1,up=2",
    best_return=1,
    is_default=True,
    pretrained={"maze": Path(__file__).parent / "pretrained-maze"},
)
