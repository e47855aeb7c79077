# Jiang et al. (2021), Replay-Guided Adversarial Environment Design: 25 walls, PAIRED.
# The other presets of that paper and of ACCEL's start from this one.
method: paired
recurrent_adversary_env: true
env_name: MultiGrid-GoalLastFewerBlocksAdversarial-v0
num_env_steps: 250e6
seed: 88
handle_timelimits: true
redraw_start_direction: true
level_replay_seed_buffer_size: 5000

checkpoint: true
archive_interval: 30518
log_interval: 25
screenshot_interval: 1000
log_action_complexity: true
log_plr_buffer_stats: true
log_replay_complexity: true
