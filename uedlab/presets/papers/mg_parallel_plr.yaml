# Jiang et al. (2023): parallel PLR.
preset: mg_maxmc_plr
method: parallel_plr
gae_lambda: 0.95
staleness_coef: 0.5
level_replay_seed_buffer_size: 4000
