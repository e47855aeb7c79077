# Parker-Holder et al. (2022): the walker under Robust PLR.
preset: bipedal_dr
no_exploratory_grad_updates: true
level_replay_prob: 0.5
