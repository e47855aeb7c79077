# The ranges of RRLS (Zouitine et al., 2024).
recipe: mujoco
parts: worst_case, legs
env_name: MuJoCo-HalfCheetah-v5
level_ranges: {floor.friction: [0.1, 4.0], torso.mass: [0.1, 7.0]}
