# Parker-Holder et al. (2022): the walker under minimax.
preset: bipedal_dr
method: minimax
adv_ppo_epoch: 8
adv_num_mini_batch: 4
