# The walker's curriculum beside DR, with one student, generator and budget:
#   uedlab sweep benchmarks/walker_methods.yaml --num_trials 3 --log_dir logs/walker
#   uedlab report logs/walker --out report
base:
  num_env_steps: 1e9
  max_core_minutes: 40
  num_workers: 1
  test_env_names: BipedalWalker-v3,BipedalWalkerHardcore-v3
grid:
  preset: [walker_best, walker_dr]
eval:
  benchmark: bipedal
