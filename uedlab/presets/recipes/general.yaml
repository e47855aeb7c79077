# What every domain starts from. One that brings no network of its own gets the general network.
student:
  recurrent_arch: gru
  recurrent_hidden_size: 64
  optimizer: muon
  lr: 3e-3
  lr_decay_fraction: 0.5
  weight_decay: 0.05
  gamma: 0.99
  value_loss_coef: 2
  entropy_coef: 0.01
  familiarity_coef: 0.5
  ppo_epoch: 1
  bootstrap_timelimits: true
  scale_rewards: true
  num_env_steps: 10e6

  # Short rollouts whose episodes run on, so that updates are frequent.
  carry_episodes: true
  num_envs: 256
  num_steps: 32
  num_mini_batch: 4

  log_interval: 10

dense:
  normalize_returns: true
  entropy_coef: 0.003
  familiarity_coef: 0

# Where steps cost more than learning from them, each is learned from several times.
slow:
  num_envs: 64
  num_steps: 64
  ppo_epoch: 4
  lr: 2e-3
  num_env_steps: 1e6
  log_interval: 1

# Long rollouts that start afresh and hold whole episodes, as in the papers.
episodic:
  carry_episodes: false
  bootstrap_rollout_end: true
  num_envs: 32
  num_steps: 256
  num_mini_batch: 8

methods:
  auto: {}
  dr: {}

# With dense rewards every level has something to teach, and the hardest few would mislead.
dense_methods:
  auto:
    level_replay_temperature: 2
    level_replay_prob: 0.15
    online_child_prob: 0.35
    num_edits: 16
