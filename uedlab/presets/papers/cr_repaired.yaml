# Jiang et al. (2021): CarRacing under REPAIRED.
preset: cr_robust_plr
method: repaired
level_replay_strategy: grounded_positive_value_loss
adv_normalize_returns: true
adv_ppo_epoch: 8
adv_num_mini_batch: 4
