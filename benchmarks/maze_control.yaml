# DR with the long, restarting rollouts of maze_plr, to tell their cost from that of replay:
#   uedlab sweep benchmarks/maze_control.yaml --log_dir logs/control
base:
  preset: maze_plr
  num_env_steps: 1e9
  max_core_minutes: 10
grid:
  method: [dr]
eval:
  benchmark: maze12
  cvar: true
