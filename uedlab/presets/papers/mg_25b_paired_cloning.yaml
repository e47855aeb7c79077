# Mediratta et al. (2023): 25 walls, high entropy and cloning.
preset: mg_25b_paired_entropy
adv_entropy_coef: 0.05
cloning_coef: 0.1
cloning_interval: 25
