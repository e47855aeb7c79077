# A2C with the usual Atari settings.
method: dr
env_name: ALE/Pong-v5
algo: a2c
recurrent_agent: false

num_env_steps: 10e6
num_envs: 16
num_steps: 5
carry_episodes: true
clip_reward: 1
gamma: 0.99
gae_lambda: 1
lr: 7e-4
entropy_coef: 0.01
value_loss_coef: 0.25

log_interval: 100
checkpoint_interval: 2000
