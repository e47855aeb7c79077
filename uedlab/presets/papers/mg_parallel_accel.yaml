# Jiang et al. (2023): parallel ACCEL.
preset: mg_maxmc_accel
method: parallel_accel
lr: 1e-4
entropy_coef: 1e-3
level_replay_seed_buffer_size: 4000
