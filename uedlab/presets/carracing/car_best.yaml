# car_fast's student under online ACCEL, for longer.
preset: car_dr
method: online_accel
level_replay_strategy: shortfall
level_replay_seed_buffer_size: 300
level_replay_prob: 0.25
online_child_prob: 0.35
num_edits: 3
log_plr_buffer_stats: true
