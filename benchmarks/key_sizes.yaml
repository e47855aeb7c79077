# The curriculum beside DR on larger key mazes, with the budget of key_methods.yaml:
#   uedlab sweep benchmarks/key_sizes.yaml --num_trials 3 --log_dir logs/key_sizes
#   uedlab report logs/key_sizes --out report
base:
  num_env_steps: 1e9
  max_core_minutes: 3
  test_interval: 0
grid:
  env_name: [KeyMaze-17-v0, KeyMaze-21-v0]
  preset: [key_fast, key_dr]
eval:
  benchmark: keymaze8
