# Jiang et al. (2021), Replay-Guided Adversarial Environment Design: 25 walls, minimax.
preset: mg_25b_paired
method: minimax
recurrent_adversary_env: false
entropy_coef: 0.01
