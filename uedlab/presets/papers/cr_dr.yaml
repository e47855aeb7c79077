# Jiang et al. (2021), Replay-Guided Adversarial Environment Design: CarRacing under DR.
# The other CarRacing presets of that paper start from this one.
method: dr
env_name: CarRacing-Bezier-Adversarial-v0
num_env_steps: 5.5e6
seed: 88

num_action_repeat: 8
frame_stack: 4
reward_shaping: true
recurrent_agent: false
recurrent_hidden_size: 1
num_envs: 16
num_steps: 125
ppo_epoch: 8
num_mini_batch: 4
lr: 3e-4
gamma: 0.99
gae_lambda: 0.9
clip_value_loss: false
normalize_returns: true
handle_timelimits: true
level_replay_seed_buffer_size: 5000

checkpoint: true
archive_interval: 1250
log_interval: 10
log_grad_norm: true
log_plr_buffer_stats: true
screenshot_interval: 200
test_interval: 100
test_num_episodes: 5
test_num_processes: 5
test_env_names:
  - CarRacing-Vanilla-v0
  - CarRacingF1-Italy-v0
  - CarRacingF1-Singapore-v0
  - CarRacingF1-Germany-v0
