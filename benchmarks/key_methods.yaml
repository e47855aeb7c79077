# Each method's key-maze preset, with one network and one budget:
#   uedlab sweep benchmarks/key_methods.yaml --num_trials 3 --log_dir logs/key_methods
#   uedlab report logs/key_methods --out report
base:
  env_name: KeyMaze-13-v0
  num_env_steps: 1e9
  max_core_minutes: 3
  test_interval: 0
grid:
  method: [online_accel, dr, online_plr, learnability, plr, robust_plr, accel, sfl, traced, paired]
eval:
  benchmark: keymaze8
