# Mazes of 60 walls, and their edits. Privileged in training: a solver vets both.
env_name: MultiGrid-GoalLastAdversarialEnv60-v0
solvable_only: true
maze_edits: lengthen
num_edits: 10
