# Jiang et al. (2021): 25 walls, PLR.
preset: mg_25b_dr
level_replay_strategy: grounded_signed_value_loss
level_replay_prob: 0.5
level_replay_rho: 0.5
level_replay_seed_buffer_size: 4000
