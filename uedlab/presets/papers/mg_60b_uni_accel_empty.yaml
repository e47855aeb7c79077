# Parker-Holder et al. (2022): ACCEL from empty rooms.
# The code released with the paper always edits the first lane's level.
preset: mg_60b_uni_dr
env_name: MultiGrid-GoalLastEmptyAdversarialEnv-Edit-v0
method: accel
level_replay_prob: 0.8
level_editor_prob: 1
num_edits: 5
base_levels: single
