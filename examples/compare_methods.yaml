# uedlab sweep examples/compare_methods.yaml --num_trials 3 --log_dir logs/compare
# uedlab report logs/compare --out report
xpid_prefix: short
base:
  num_env_steps: 4e6
  test_interval: 20
grid:
  method: [dr, accel, online_accel]
eval:
  benchmark: maze12
  cvar: true
  cvar_num_levels: 1000
