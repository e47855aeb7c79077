# The curriculum beside DR on key mazes, with one network and one budget:
#   uedlab sweep benchmarks/key_headline.yaml --num_trials 3 --log_dir logs/key
#   uedlab report logs/key --out report
base:
  seed: 1
  num_env_steps: 1e9
  max_core_minutes: 10
grid:
  preset: [key_fast, key_dr]
eval:
  benchmark: keymaze8
