# A small network on pooled frames.
student:
  network: pooled
  recurrent_agent: false
  num_threads: 1
  optimizer: null
  lr: 5e-4
  weight_decay: 0
  gamma: 0.98
  gae_lambda: 0.9
  entropy_coef: 0
  value_loss_coef: 0.5
  clip_value_loss: false
  normalize_returns: true
  bootstrap_timelimits: true
  ppo_epoch: 6
  num_env_steps: 1.5e6
  num_envs: 32
  num_steps: 64
  num_mini_batch: 8

  log_interval: 5
  test_interval: 50
  test_num_episodes: 4
  screenshot_batch_size: 9

episodic:
  num_envs: 16
  num_steps: 125
  use_categorical_adv: true

levels:
  env_name: CarRacing-Bezier-Adversarial-v0
  num_action_repeat: 8
  reward_shaping: true
  end_bonus: 0

methods:
  dr: {}
  online_accel:
    preset: car_best
    level_replay_seed_buffer_size: 300
    level_replay_prob: 0.25
    online_child_prob: 0.35
    num_edits: 3
    log_plr_buffer_stats: true
