# Parker-Holder et al. (2022): the walker under ACCEL.
preset: bipedal_robust_plr
env_name: BipedalWalker-Adversarial-Easy-v0
level_replay_prob: 0.9
method: accel
level_editor_prob: 1
num_edits: 3
base_levels: easy
