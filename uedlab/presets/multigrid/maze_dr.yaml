# maze_fast's student on solvable random mazes, with no curriculum.
preset: maze_fast
method: dr
