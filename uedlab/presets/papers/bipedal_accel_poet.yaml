# Parker-Holder et al. (2022): the walker under ACCEL, with POET's five parameters.
preset: bipedal_accel
env_name: BipedalWalker-POET-Easy-v0
