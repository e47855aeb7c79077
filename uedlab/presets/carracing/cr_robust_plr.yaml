# Jiang et al. (2021): CarRacing under Robust PLR.
preset: cr_plr
no_exploratory_grad_updates: true
