student:
  network: deep
  recurrent_agent: false
  lr: 2.5e-3
  weight_decay: 0
  gamma: 0.995
  gae_lambda: 0.96
  entropy_coef: 0.005
  value_loss_coef: 0.5
  clip_value_loss: false
  normalize_returns: true
  bootstrap_timelimits: true
  # At the full price of a fall, the walker learns to stand before a wide pit and never tries it.
  clip_reward: 2
  max_stall_steps: 150
  num_env_steps: 90e6
  num_steps: 64
  num_mini_batch: 16

  log_interval: 20
  test_interval: 500
  test_num_processes: 10
  screenshot_interval: 500
  screenshot_batch_size: 4
  checkpoint_interval: 500

episodic:
  num_envs: 16
  num_steps: 2048
  num_mini_batch: 16
  num_env_steps: 20e6
  log_interval: 1
  test_interval: 25
  checkpoint_interval: 25

levels:
  env_name: BipedalWalker-Adversarial-v0
  physics: batched

methods:
  dr: {}
  online_accel:
    preset: walker_best
    level_replay_strategy: positive_value_loss
    level_replay_seed_buffer_size: 200
    # The rest are fresh. Without them the levels drift to narrow pits and smooth ground.
    level_replay_prob: 0.1
    online_child_prob: 0.45
    num_edits: 60
