# Mazes of 60 walls, a few of them winding, and their edits.
# Privileged in training: a solver vets both.
env_name: MultiGrid-GoalLastAdversarialEnv60-v0
solvable_only: true
winding_share: 0.03
maze_edits: lengthen
num_edits: 10
