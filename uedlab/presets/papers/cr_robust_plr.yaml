# Jiang et al. (2021): CarRacing under Robust PLR.
preset: cr_plr
method: robust_plr
