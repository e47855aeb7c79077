# A2C with gated attention.
student:
  algo: a2c
  num_threads: 1
  recurrent_arch: lstm
  recurrent_hidden_size: 256
  optimizer: null
  lr: 1e-3
  weight_decay: 0
  gamma: 0.95
  gae_lambda: 0.9
  entropy_coef: 0.005
  value_loss_coef: 0.5
  max_grad_norm: 1
  num_envs: 32
  num_steps: 8

  log_interval: 50
  test_interval: 500
  test_num_episodes: 50
  test_num_processes: 25
  screenshot_batch_size: 4
  checkpoint_interval: 500
  archive_interval: 500
  keep_checkpoints: 5
  final_episodes: 100
  final_videos: true

# Longer rollouts give A2C too few updates.
episodic:
  algo: ppo
  lr: 5e-4
  ppo_epoch: 4
  num_steps: 64
  num_mini_batch: 4
  bootstrap_rollout_end: false
  log_interval: 10
  test_interval: 100
  checkpoint_interval: 100
  archive_interval: 100

levels:
  env_name: BabyAI-GoToLocal-v0

methods:
  dr:
    preset: babyai_a2c
