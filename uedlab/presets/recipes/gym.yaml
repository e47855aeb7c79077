# The general recipe for a Gymnasium id, whose observations are usually its whole state.
student:
  num_threads: 1

dense:
  gamma: 0.998

slow:
  num_envs: 16
  num_steps: 128
  gae_lambda: 0.94
  lr: 5e-3
  ppo_epoch: 6
  recurrent_agent: false
  network_width: 64
  weight_decay: 0
  value_loss_coef: 0.5
  clip_value_loss: false
  num_env_steps: 500e3

episodic:
  num_env_steps: 2e6
  num_envs: 16
  num_steps: 1000
  num_mini_batch: 16

levels:
  env_name: CartPole-v1

methods:
  auto: {}
  dr:
    preset: gym_fast
