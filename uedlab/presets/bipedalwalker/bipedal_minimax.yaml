# Parker-Holder et al. (2022): the walker under minimax.
preset: bipedal_dr
ued_algo: minimax
use_plr: false
adv_ppo_epoch: 8
adv_num_mini_batch: 4
