# Plain DR with the usual PPO settings for small Gymnasium tasks.
method: dr
env_name: CartPole-v1
recurrent_agent: false
recurrent_arch: gru
recurrent_hidden_size: 64
num_threads: 1

num_env_steps: 500e3
num_envs: 16
num_steps: 128
carry_episodes: true
bootstrap_timelimits: true
normalize_returns: true
gamma: 0.99
lr: 1e-3
lr_decay_fraction: 0.5
ppo_epoch: 5
num_mini_batch: 8
clip_value_loss: false
