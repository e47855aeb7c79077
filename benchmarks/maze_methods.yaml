# Each method's maze preset, with one student and one budget:
#   uedlab sweep benchmarks/maze_methods.yaml --num_trials 3 --log_dir logs/methods
#   uedlab report logs/methods --out report
base:
  num_env_steps: 1e9
  max_core_minutes: 2
  test_interval: 0
  screenshot_interval: 0
grid:
  method: [dr, online_accel, online_plr, learnability, plr, robust_plr, accel, sfl, traced, paired]
eval:
  benchmark: maze12
