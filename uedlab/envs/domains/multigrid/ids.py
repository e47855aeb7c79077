"""Every maze id and its rules."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Task:
    size: int = 15
    max_steps: int = 250
    opaque: bool = False
    # Where levels come from: "design" for the training ids, else a family in `families.py`.
    family: str = "design"
    # The teacher's wall budget, or a family's number of obstacles or lines.
    walls: int = 0
    lava: bool = False
    layout: str = ""
    goal_first: bool = False
    goal_noise: float = 0.0
    variable_budget: bool = False
    fixed: bool = False
    # What an edit may do to a cell: Wall, Nothing (floor), move the Agent, move the Goal.
    edits: str = "WNAG"


_FEWER = Task(walls=25)
_VARIABLE = Task(walls=60, variable_budget=True)
_MINI = Task(size=6, max_steps=50, walls=7)
_GOAL_FIRST = Task(walls=50, goal_first=True)

_TRAINING = {
    "GoalLastAdversarial": Task(walls=50),
    "GoalLastOpaqueWallsAdversarial": Task(walls=50, opaque=True),
    "GoalLastFewerBlocksAdversarial": _FEWER,
    "GoalLastFewerBlocksAdversarial-EditWN": replace(_FEWER, edits="WN"),
    "GoalLastFewerBlocksAdversarial-EditWNG": replace(_FEWER, edits="WNG"),
    "GoalLastFewerBlocksOpaqueWallsAdversarial": replace(_FEWER, opaque=True),
    "GoalLastVariableBlocksAdversarialEnv": _VARIABLE,
    "GoalLastVariableBlocksAdversarialEnv-Edit": replace(_VARIABLE, edits="WNG"),
    "GoalLastEmptyAdversarialEnv-Edit": Task(edits="WNG"),
    "GoalLastAdversarialEnv30": Task(walls=30),
    "GoalLastAdversarialEnv60": Task(walls=60),
    "MiniGoalLastAdversarial": _MINI,
    "Adversarial": _GOAL_FIRST,
    "NoisyAdversarial": replace(_GOAL_FIRST, goal_noise=0.3),
    "MediumAdversarial": replace(_GOAL_FIRST, size=10, max_steps=200, walls=30),
    "MiniAdversarial": replace(_MINI, goal_first=True),
    "FixedAdversarial": replace(_GOAL_FIRST, max_steps=50, fixed=True),
    "EmptyMiniFixedAdversarial": replace(_MINI, walls=0, goal_first=True, fixed=True),
}


def _maze(family: str, size: int, layout: str = "") -> Task:
    return Task(size, 2 * size**2, family=family, layout=layout)


def _cluttered(size: int, obstacles: int, lava: bool = False, max_steps: int = 250) -> Task:
    return Task(size, max_steps, opaque=True, family="cluttered", walls=obstacles, lava=lava)


_LAYOUT_SIZES = {
    **dict.fromkeys(["Maze", "Maze2", "Maze3", "Labyrinth", "Labyrinth2"], 15),
    **dict.fromkeys(["SixteenRooms", "SixteenRoomsFewerDoors"], 15),
    **dict.fromkeys(["NineRooms", "NineRoomsFewerDoors"], 15),
    "MiniMaze": 6,
    "MediumMaze": 10,
}

_TEST = {
    **{name: _maze("layout", size, name) for name, size in _LAYOUT_SIZES.items()},
    "SmallCorridor": _maze("corridors", 15),
    "LargeCorridor": _maze("corridors", 21),
    "PerfectMazeSmall": _maze("perfect", 11),
    "PerfectMazeMedium": _maze("perfect", 21),
    "PerfectMazeLarge": _maze("perfect", 51),
    "PerfectMazeXL": _maze("perfect", 101),
    **{f"Cluttered{count}-Minigrid": _cluttered(15, count) for count in (5, 10, 40, 50)},
    **{f"MiniCluttered{count}-Minigrid": _cluttered(6, count) for count in (1, 6, 7)},
    "MediumCluttered15-Minigrid": _cluttered(10, 15),
    "Cluttered-Lava-Minigrid": _cluttered(15, 25, lava=True),
    "MediumCluttered-Lava-Minigrid": _cluttered(10, 15, lava=True),
    "MiniCluttered-Lava-Minigrid": _cluttered(6, 4, lava=True),
    "Cluttered-Single": _cluttered(15, 25),
    "Cluttered-Single-6x6": _cluttered(6, 5, max_steps=50),
}

TASKS = {
    **{f"MultiGrid-{name}-v0": task for name, task in (_TRAINING | _TEST).items()},
    **{
        f"MultiGrid-{kind}CrossingS{size}N{lines}-v0": Task(
            size, 4 * size**2, opaque=True, family="crossing", walls=lines, lava=kind == "Lava"
        )
        for kind in ("Simple", "Lava")
        for size, lines in ((9, 1), (9, 2), (9, 3), (11, 5))
    },
    "MultiGrid-FourRooms-v0": Task(19, 100, opaque=True, family="four_rooms"),
}
