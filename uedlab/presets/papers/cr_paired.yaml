# Jiang et al. (2021): CarRacing under PAIRED.
preset: cr_dr
method: paired
use_categorical_adv: true
log_replay_complexity: true
adv_normalize_returns: true
adv_ppo_epoch: 8
adv_num_mini_batch: 4
