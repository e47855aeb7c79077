# The recommended maze settings: a small student under the learnability curriculum.
# Its paths grow all run, so more steps make it worse: for a longer run take maze_best.
parts: [student, carried, levels]
method: learnability
env_name: MultiGrid-GoalLastVariableBlocksAdversarialEnv-v0
