# Parker-Holder et al. (2022): the walker under ALP-GMM.
preset: bipedal_minimax
method: alp_gmm

# As in dcd's command, where they have no effect either.
level_replay_strategy: value_l1
level_replay_seed_buffer_size: 5000
level_replay_rho: 1
staleness_coef: 0.3
