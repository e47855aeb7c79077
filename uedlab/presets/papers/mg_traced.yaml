# TRACED (arXiv 2506.19997) on mazes: ACCEL from empty rooms, with 16 lanes and a longer score.
preset: mg_60b_uni_accel_empty
method: traced
num_envs: 16
base_levels: easy
num_env_steps: 125e6
