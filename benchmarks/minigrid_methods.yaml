# The recommended curriculum beside DR on MiniGrid's MultiRoom, with one student and one budget:
#   uedlab sweep benchmarks/minigrid_methods.yaml --num_trials 3 --log_dir logs/minigrid
#   uedlab report logs/minigrid --out report
base:
  env_name: minigrid:MiniGrid-MultiRoom-N4-S5-v1
  seed: 1
  num_env_steps: 1e9
  max_core_minutes: 3
  num_workers: 1
grid:
  preset: [minigrid_fast, minigrid_dr]
eval:
  env_names: minigrid:MiniGrid-MultiRoom-N4-S5-v1,minigrid:MiniGrid-MultiRoom-N6-v0
