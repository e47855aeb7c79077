# key_best beside DR with the same student and privileged help:
#   uedlab sweep benchmarks/key_best.yaml --num_trials 3 --log_dir logs/key_best
#   uedlab report logs/key_best --out report
base:
  seed: 1
  num_env_steps: 1e9
  max_core_minutes: 30
  test_interval: 0
cases:
  - {preset: key_best}
  - {preset: key_dr, solvable_only: true, recall_coef: 1.5, familiarity_coef: 0,
     recurrent_hidden_size: 128, num_envs: 512, lr_decay_fraction: 0.7}
eval:
  benchmark: keymaze8
