# Parker-Holder et al. (2022): 0-60 walls, Robust PLR.
preset: mg_60b_uni_dr
method: robust_plr
level_replay_prob: 0.5
# dcd's command says 250e6, which ends near 15,000 of the published 20,000 updates.
num_env_steps: 400e6
