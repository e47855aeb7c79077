# The ranges of RRLS (Zouitine et al., 2024).
recipe: mujoco
parts: worst_case, legs
env_name: MuJoCo-Walker2d-v5
level_ranges: {floor.friction: [0.1, 4.0], torso.mass: [0.1, 5.0]}
# RRLS sets the floor's own friction, and MuJoCo takes the feet's where that is larger.
contact_friction: false
