# Jiang et al. (2021): CarRacing under PLR.
preset: cr_dr
method: plr
track_generator: random_teacher
use_categorical_adv: true
adv_entropy_coef: 0.01
log_replay_complexity: true
level_replay_strategy: positive_value_loss
level_replay_score_transform: power
level_replay_temperature: 1
level_replay_seed_buffer_size: 8000
level_replay_prob: 0.5
level_replay_rho: 0.5
staleness_coef: 0.7
