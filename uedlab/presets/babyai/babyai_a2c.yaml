# The recommended BabyAI settings: A2C with gated attention.
method: dr
env_name: BabyAI-GoToLocal-v0
algo: a2c
num_threads: 1

num_env_steps: 2e6
num_envs: 32
num_steps: 8
carry_episodes: true
gamma: 0.95
gae_lambda: 0.9
lr: 1e-3
lr_decay_fraction: 0.5
entropy_coef: 0.005
max_grad_norm: 1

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
