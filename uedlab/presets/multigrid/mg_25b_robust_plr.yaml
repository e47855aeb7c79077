# Jiang et al. (2021): 25 walls, Robust PLR.
preset: mg_25b_plr
no_exploratory_grad_updates: true
