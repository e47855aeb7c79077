# Jiang et al. (2023): ACCEL with the MaxMC score, from empty rooms.
preset: mg_maxmc_plr
method: accel
env_name: MultiGrid-GoalLastEmptyAdversarialEnv-Edit-v0
staleness_coef: 0.5
level_replay_prob: 0.8
level_editor_prob: 1
maze_edits: mixed
num_edits: 20
