# The search behind maze_fast, judged on validation levels only:
#   uedlab sweep benchmarks/maze_search.yaml --evaluate false --log_dir logs/search
#   python benchmarks/validation.py logs/search/search*
xpid_prefix: search
base:
  preset: maze_fast
  seed: 101
  num_env_steps: 12e6
  test_interval: 0
  recurrent_hidden_size: 64
  num_mini_batch: 4
cases:
  - {optimizer: adam, lr: 3e-3}
  - {lr: 3e-3}
  - {lr: 8e-3}
  - {recurrent_hidden_size: 96}
  - {num_mini_batch: 8}
