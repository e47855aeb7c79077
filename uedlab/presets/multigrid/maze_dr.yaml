# maze_fast's student on solvable random mazes, with no curriculum.
preset: maze_fast
method: dr
env_name: MultiGrid-GoalLastAdversarialEnv60-v0
