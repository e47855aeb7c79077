# The ranges of RRLS (Zouitine et al., 2024).
recipe: mujoco
parts: worst_case
env_name: MuJoCo-InvertedPendulum-v5
level_ranges: {pole.mass: [1.0, 31.0], cart.mass: [1.0, 11.0]}
# A light cart swings out of control under a policy whose gain is high.
weight_decay: 0.05
network_width: 64
lr: 2e-3
# Enough noise to set off a slow drift, and little enough for a light cart.
action_std: 0.06
