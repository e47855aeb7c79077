# Rutherford et al. (2024), arXiv 2408.15099: SFL on 60-wall mazes.
method: sfl
env_name: MultiGrid-GoalLastAdversarialEnv60-v0
num_env_steps: 300e6
num_envs: 256
lr: 2.5e-4
lr_decay_fraction: 1
ppo_epoch: 4
num_mini_batch: 4
gamma: 0.99
clip_param: 0.04
bootstrap_rollout_end: true
normalize_advantages: minibatch
log_interval: 25
log_plr_buffer_stats: true
sfl_num_candidates: 25000
sfl_keep: 1000
sfl_interval: 100
