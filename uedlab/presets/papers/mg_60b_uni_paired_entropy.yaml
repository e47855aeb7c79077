# Mediratta et al. (2023): 0-60 walls, PAIRED with high entropy.
preset: mg_25b_paired_entropy
env_name: MultiGrid-GoalLastVariableBlocksAdversarialEnv-v0
adv_entropy_coef: 0.05
