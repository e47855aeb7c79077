# Parker-Holder et al. (2022): the walker under Robust PLR.
preset: bipedal_dr
method: robust_plr
level_replay_prob: 0.5
