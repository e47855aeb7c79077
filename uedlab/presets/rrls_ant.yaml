# The ranges of RRLS (Zouitine et al., 2024).
recipe: mujoco
parts: worst_case, legs
env_name: MuJoCo-Ant-v5
level_ranges: {torso.mass: [0.1, 3.0], front_left_leg.mass: [0.01, 3.0]}
