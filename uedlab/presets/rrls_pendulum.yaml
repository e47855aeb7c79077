# The ranges of RRLS (Zouitine et al., 2024).
recipe: mujoco
env_name: MuJoCo-InvertedPendulum-v5
level_ranges: {pole.mass: [1.0, 31.0], cart.mass: [1.0, 11.0]}
