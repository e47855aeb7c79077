# Mediratta et al. (2023): 0-60 walls, high entropy and cloning.
preset: mg_60b_uni_paired_entropy
adv_entropy_coef: 0.005
cloning_coef: 0.01
cloning_interval: 5
