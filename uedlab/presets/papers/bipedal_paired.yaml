# Parker-Holder et al. (2022): the walker under PAIRED.
preset: bipedal_minimax
method: paired
adv_normalize_returns: true
