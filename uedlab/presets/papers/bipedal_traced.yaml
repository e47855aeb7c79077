# TRACED (arXiv 2506.19997) on the walker, as its code ships: ACCEL with 4 lanes and a longer score.
preset: bipedal_accel
method: traced
num_envs: 4
