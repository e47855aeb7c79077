# The ranges of RRLS (Zouitine et al., 2024).
recipe: mujoco
parts: worst_case, legs
env_name: MuJoCo-HalfCheetah-v5
# On this robot, RRLS gives every surface the friction.
level_ranges: {'*.friction': [0.1, 4.0], torso.mass: [0.1, 7.0]}
