# Parker-Holder et al. (2022), Evolving Curricula with Regret-Based Environment Design:
# the walker under DR, which there is PLR that never replays. The others start from this one.
method: plr
env_name: BipedalWalker-Adversarial-v0
num_env_steps: 2e9
max_student_updates: 20000
seed: 88

recurrent_agent: false
recurrent_hidden_size: 1
num_envs: 16
num_steps: 2048
num_mini_batch: 32
lr: 3e-4
gamma: 0.99
gae_lambda: 0.9
entropy_coef: 0.001
clip_value_loss: false
normalize_returns: true
handle_timelimits: true
adv_entropy_coef: 0.01

level_replay_strategy: positive_value_loss
level_replay_seed_buffer_size: 1000
level_replay_rho: 0.5
staleness_coef: 0.5

# dcd's command carries these CarRacing flags. They have no effect here.
reward_shaping: true
use_categorical_adv: true

checkpoint: true
checkpoint_basis: student_grad_updates
archive_interval: 5000
log_interval: 10
log_grad_norm: true
log_plr_buffer_stats: true
log_replay_complexity: true
screenshot_interval: 200
test_interval: 100
test_env_names:
  - BipedalWalker-v3
  - BipedalWalkerHardcore-v3
  - BipedalWalker-Med-Stairs-v0
  - BipedalWalker-Med-PitGap-v0
  - BipedalWalker-Med-StumpHeight-v0
  - BipedalWalker-Med-Roughness-v0
