# babyai_a2c under PPO, with rollouts that restart and hold whole episodes, as level scores need.
preset: babyai_a2c
algo: ppo
carry_episodes: false
num_steps: 64
ppo_epoch: 4
num_mini_batch: 4
lr: 5e-4
log_interval: 10
test_interval: 100
checkpoint_interval: 100
archive_interval: 100
