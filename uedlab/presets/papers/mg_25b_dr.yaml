# Jiang et al. (2021): 25 walls, DR. That paper's DR is PLR that never replays.
preset: mg_25b_minimax
method: plr
