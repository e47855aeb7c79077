# The usual PPO settings for small Gymnasium tasks, whose steps cost more than their updates.
student:
  recurrent_agent: false
  num_threads: 1
  optimizer: null
  lr: 1e-3
  weight_decay: 0
  entropy_coef: 0
  value_loss_coef: 0.5
  clip_value_loss: false
  ppo_epoch: 5
  num_env_steps: 500e3
  num_envs: 16
  num_steps: 128
  num_mini_batch: 8

episodic:
  num_env_steps: 2e6
  num_envs: 16
  num_steps: 1000
  num_mini_batch: 16

levels:
  env_name: CartPole-v1

methods:
  dr:
    preset: gym_fast
