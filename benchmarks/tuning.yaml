# The same search for the default curriculum and for DR:
#   uedlab sweep benchmarks/tuning.yaml --num_trials 3 --log_dir logs/tuning
#   uedlab report logs/tuning --out report
# Trials are judged on larger random key mazes. Only the winners' fresh seeds see keymaze8.
base:
  env_name: KeyMaze-13-v0
  recipe: general
  max_core_minutes: 5
grid:
  method: [auto, dr]
search:
  trials: 12
  lr: {low: 1e-3, high: 1e-2, log: true}
  entropy_coef: {low: 3e-3, high: 5e-2, log: true}
  value_loss_coef: [1, 2, 4, 8]
  level_replay_prob: [0.1, 0.5]
  num_edits: [1, 16]
  validation:
    env_names: KeyMaze-21-v0
    num_episodes: 2000
eval:
  benchmark: keymaze8
