# maze_fast's student under PLR. Scores need whole episodes, so rollouts are long and restart.
preset: maze_fast
method: plr
env_name: MultiGrid-GoalLastAdversarialEnv60-v0
maze_edits: toggle
carry_episodes: false
num_processes: 128
num_steps: 256
num_mini_batch: 16
bootstrap_rollout_end: true

level_replay_strategy: maxmc
level_replay_redraw: true
level_replay_schedule: fixed
level_replay_prob: 0.9
level_replay_rho: 0.1
level_replay_temperature: 1

log_interval: 5
log_replay_complexity: true
test_interval: 125
screenshot_interval: 125
checkpoint_interval: 125
