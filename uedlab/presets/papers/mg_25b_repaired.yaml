# Jiang et al. (2021): 25 walls, REPAIRED.
preset: mg_25b_robust_plr
method: repaired
entropy_coef: 0
level_replay_prob: 0.95
