# A2C with the usual Atari settings.
student:
  algo: a2c
  recurrent_agent: false
  optimizer: null
  lr: 7e-4
  lr_decay_fraction: 0
  weight_decay: 0
  gae_lambda: 1
  entropy_coef: 0.01
  value_loss_coef: 0.25
  normalize_returns: false
  bootstrap_timelimits: false
  clip_reward: 1
  num_env_steps: 10e6
  num_envs: 16
  num_steps: 5

  log_interval: 100
  checkpoint_interval: 2000

episodic:
  num_envs: 16

levels:
  env_name: ALE/Pong-v5

methods:
  dr:
    preset: atari_a2c
