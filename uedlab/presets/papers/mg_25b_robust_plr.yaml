# Jiang et al. (2021): 25 walls, Robust PLR.
preset: mg_25b_plr
method: robust_plr
