# The search behind the walker's student, judged on validation levels only:
#   uedlab sweep benchmarks/walker_search.yaml --evaluate false --log_dir logs/walker_search
#   python benchmarks/walker_validation.py logs/walker_search/*_0
base:
  preset: walker_best
  seed: 101
  num_env_steps: 1e9
  test_interval: 0
cases:
  - &two_epochs {max_core_minutes: 3, ppo_epoch: 2, lr: 1.5e-3, gamma: 0.99, gae_lambda: 0.95,
                 num_envs: 512, num_steps: 32, num_mini_batch: 8}
  - {<<: *two_epochs, clip_reward: 1}
  - &one_epoch {<<: *two_epochs, ppo_epoch: 1, lr: 2.5e-3}
  - {<<: *one_epoch, clip_reward: 1}
  - {<<: *one_epoch, num_steps: 16, num_mini_batch: 4, clip_reward: 2, entropy_coef: 0.006,
     gae_lambda: 0.9}
  - {<<: *one_epoch, level_replay_strategy: value_l1, level_replay_prob: 0.1,
     online_child_prob: 0.9, num_edits: 100}
  - {<<: *one_epoch, lr: 4e-3, weight_decay: 0.03}
  - {<<: *one_epoch, num_envs: 256, num_steps: 64, gamma: 0.996}
  - {<<: *one_epoch, num_envs: 256, num_steps: 64, num_mini_batch: 16, gae_lambda: 0.97}
  - &chosen {max_core_minutes: 5}
  - {<<: *chosen, level_replay_prob: 0.1, online_child_prob: 0.85, num_edits: 120,
     level_replay_seed_buffer_size: 100}
  - {<<: *chosen, recurrent_agent: true, recurrent_arch: gru, recurrent_hidden_size: 64}
  - {<<: *chosen, clip_reward: 1.5, entropy_coef: 0.004}
