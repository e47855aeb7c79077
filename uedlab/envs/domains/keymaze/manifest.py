"""The key maze's ids, settings, suite and presets. Importing this is cheap."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from uedlab.config.recipes import built_in_presets, built_in_recipes
from uedlab.envs.grid.settings import GridSettings
from uedlab.envs.manifest import Manifest, WorstCaseSet
from uedlab.util.sections import Settings, setting

# Training id -> side, without the outer wall.
SIDES = {f"KeyMaze-{side}-v0": side for side in (13, 17, 21)}
# Test id -> file in `layouts`.
LAYOUTS = {
    f"KeyMaze-{name}-v0": name
    for name in (
        *("SixteenRooms", "SixteenRooms2", "FourRooms", "FourRooms2", "FourRooms3"),
        *("StandardMaze", "StandardMaze2", "StandardMaze3"),
    )
}


class KeyMazeSettings(GridSettings):
    """Key mazes"""

    training_only = ("key_edits", "piece_move_prob", "reorient_children")

    key_edits: Literal["mixed", "toggle"] = setting(
        "mixed",
        "An edit is, with equal chance, nothing, a wall toggle, or a move of the goal, the key or "
        "the door; or it is mostly a toggle.",
    )
    piece_move_prob: float = setting(
        0.15, "In toggling edits, the share that move the goal, key or door instead.", ge=0, le=1
    )

    def idle(self, settings: Settings) -> Mapping[str, str]:
        if not settings.uses("mutate"):
            why = f"with {settings.method}, which edits no levels"
            return dict.fromkeys(self.training_only, why)
        return (
            {"piece_move_prob": "without --key_edits toggle"} if self.key_edits == "mixed" else {}
        )


MANIFEST = Manifest(
    name="keymaze",
    env_ids=(*SIDES, *LAYOUTS),
    domain="uedlab.envs.domains.keymaze.domain:KeyMazeDomain",
    settings=KeyMazeSettings,
    networks={"planes_skip": "uedlab.envs.domains.keymaze.networks:KeyStudent"},
    teacher_networks={"planes": "uedlab.envs.domains.keymaze.networks:KeyTeacher"},
    suites={"keymaze8": tuple(LAYOUTS)},
    eval_env_ids=("KeyMaze-FourRooms-v0",),
    test_env_ids=("KeyMaze-SixteenRooms-v0", "KeyMaze-FourRooms-v0", "KeyMaze-StandardMaze-v0"),
    recipes=built_in_recipes("key"),
    presets=built_in_presets("key_"),
    worst_case=WorstCaseSet(
        "KeyMaze-13-v0", 10_000, "uedlab.envs.domains.keymaze.domain:worst_case_pool"
    ),
    keys="left=0,right=1,up=2,space=3",
    best_return=1,
    pretrained={"keymaze": Path(__file__).parent / "pretrained-keymaze"},
)
