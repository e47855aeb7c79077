"""Your own MiniGrid class under online ACCEL, tested on layouts that it never trains on.

python examples/my_minigrid.py
"""

from pathlib import Path

from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Goal, Wall
from minigrid.minigrid_env import MiniGridEnv

import uedlab


class Clutter(MiniGridEnv):
    def __init__(self, **options):
        super().__init__(MissionSpace(lambda: "go to the goal"), 9, max_steps=100, **options)

    def _gen_grid(self, width, height):
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        for thing in [Goal(), *(Wall() for _ in range(8))]:
            self.place_obj(thing)
        self.place_agent()


uedlab.register_env("Clutter-v0", Clutter)

if __name__ == "__main__":
    held_out = Path(__file__).with_name("held_out_layouts")
    flags = {"num_env_steps": 1e6, "test_levels": held_out, "log_dir": "logs"}
    run = uedlab.train(env_name="Clutter-v0", method="online_accel", **flags)
    print("Solved:", uedlab.evaluate(run, levels=held_out).solved_rate)
