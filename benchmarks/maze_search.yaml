# The search behind the maze student, judged on validation levels only:
#   uedlab sweep benchmarks/maze_search.yaml --evaluate false --log_dir logs/search
#   python benchmarks/validation.py logs/search/*_0
base:
  preset: maze_fast
  seed: 101
  num_env_steps: 1e9
  max_core_minutes: 2
  test_interval: 0
  maze_edits: toggle
  num_edits: 10
cases:
  - {}
  - {recall_coef: 0.5}
  - {recall_coef: 4}
  - {entropy_coef: 0.005}
  - {entropy_coef: 0.03}
  - {lr_decay_fraction: 1, lr: 8e-3}
  - {gamma: 0.985}
  - {recurrent_hidden_size: 144}
  - {num_edits: 4, learnability_replay_prob: 0.3, learnability_child_prob: 0.65,
     learnability_hard_steps: 130, level_replay_seed_buffer_size: 1000}
  - {maze_edits: lengthen}
  - {maze_edits: lengthen, num_edits: 50}
  - {maze_edits: lengthen, num_edits: 25, recall_coef: 4, gamma: 0.99}
  - {maze_edits: lengthen, num_edits: 50, learnability_replay_prob: 0.5, learnability_child_prob: 0.1,
     env_name: MultiGrid-GoalLastAdversarialEnv60-v0}
  - {maze_edits: lengthen, num_edits: 100, learnability_replay_prob: 0.3, learnability_child_prob: 0.2,
     env_name: MultiGrid-GoalLastAdversarialEnv60-v0}
