# Mediratta et al. (2023), arXiv 2308.10797: 25 walls, PAIRED with high entropy.
preset: mg_25b_paired
entropy_coef: 0.005
adv_entropy_coef: 0.01
