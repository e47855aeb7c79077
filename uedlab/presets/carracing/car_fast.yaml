# The recommended CarRacing settings: plain DR, with a small network on pooled frames.
method: dr
env_name: CarRacing-Bezier-Adversarial-v0
num_action_repeat: 8
reward_shaping: true
end_bonus: 0

network: pooled
recurrent_agent: false
num_threads: 1

num_env_steps: 600e3
num_envs: 32
num_steps: 64
carry_episodes: true
bootstrap_timelimits: true
normalize_returns: true
gamma: 0.98
gae_lambda: 0.9
lr: 5e-4
lr_decay_fraction: 0.5
ppo_epoch: 6
num_mini_batch: 8
clip_value_loss: false

log_interval: 5
test_interval: 50
test_num_episodes: 4
screenshot_batch_size: 9
