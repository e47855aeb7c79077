# The car's curriculum beside DR, with one network, generator and budget. It needs the F1 tracks:
#   uedlab sweep benchmarks/car_methods.yaml --num_trials 3 --log_dir logs/car
#   uedlab report logs/car --out report
base:
  num_env_steps: 1e9
  max_core_minutes: 30
  test_interval: 0
grid:
  preset: [car_best, car_dr]
eval:
  benchmark: f1
  num_episodes: 10
