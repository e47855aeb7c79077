# Jiang et al. (2023), arXiv 2311.12716: Robust PLR with the MaxMC score, 60 walls.
method: robust_plr
env_name: MultiGrid-GoalLastAdversarialEnv60-v0
max_student_updates: 30000
num_env_steps: 1e9 # the updates end the run
lr: 3e-4
gamma: 0.999
gae_lambda: 0.98
level_replay_strategy: maxmc
level_replay_schedule: fixed
level_replay_prob: 0.5
level_replay_rho: 0.5
level_replay_temperature: 0.3
bootstrap_rollout_end: true
normalize_advantages: minibatch
log_interval: 25
log_plr_buffer_stats: true
