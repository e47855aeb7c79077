# Privileged in training: a search gives the recall targets.
student:
  network: planes_skip
  recurrent_hidden_size: 96
  lr: 5e-3
  weight_decay: 0.1
  value_loss_coef: 4
  entropy_coef: 0.01
  recall_coef: 1.5
  bootstrap_timelimits: false
  num_env_steps: 16e6
  num_steps: 64
  num_mini_batch: 8

  log_interval: 10
  log_plr_buffer_stats: true
  screenshot_interval: 250
  screenshot_batch_size: 16
  checkpoint_interval: 250
  test_num_episodes: 16
  test_num_processes: 16

episodic:
  num_envs: 128
  num_mini_batch: 16
  num_steps: 256
  log_interval: 5
  test_interval: 125
  screenshot_interval: 125
  checkpoint_interval: 125

# Mazes of 60 walls, a few of them winding. Privileged in training: a solver vets them and their edits.
levels:
  env_name: MultiGrid-GoalLastAdversarialEnv60-v0
  solvable_only: true
  winding_share: 0.03
  # Under most scores, edits that lengthen paths would do so all run, and crowd out open mazes.
  maze_edits: toggle
  num_edits: 10

methods:
  # Privileged in training: a solver gives the score.
  online_accel:
    preset: maze_fast
    maze_edits: lengthen
    reorient_children: true
    level_replay_strategy: discounted_regret
    level_replay_seed_buffer_size: 2000
    level_replay_prob: 0.2
    online_child_prob: 0.4
    level_replay_temperature: 1
    staleness_coef: 0.1
  dr, online_plr: {}
  auto, learnability, accel, parallel_accel:
    num_edits: 10
  plr, robust_plr, accel, parallel_plr, parallel_accel, repaired:
    level_replay_strategy: maxmc
    level_replay_seed_buffer_size: 4000
    level_replay_temperature: 1
    log_replay_complexity: true
  # A buffer that the student cannot memorise. Few rollouts are replays, and the score keeps the
  # levels that were failed, which MaxMC ranks last.
  plr, robust_plr, accel:
    level_replay_strategy: value_l1
  plr:
    level_replay_prob: 0.3
  accel:
    level_replay_prob: 0.6
    level_editor_prob: 0.5
  parallel_plr:
    num_env_steps: 20e6
  parallel_accel:
    num_env_steps: 18e6
  sfl:
    sfl_num_candidates: 10000
    sfl_num_steps: 500
    sfl_num_episodes: 2
    sfl_ties: lowest_return
    sfl_keep: 400
    sfl_interval: 100
  # A small teacher, which needs no solver. Its two students halve the budget.
  paired, flexible_paired, minimax, repaired:
    solvable_only: false
    num_env_steps: 7e6
    teacher_network: planes
    adv_entropy_coef: 0.005
    adv_ppo_epoch: 1
    adv_num_mini_batch: 2
  repaired:
    level_replay_prob: 0.8
    level_replay_redraw: true
  bc, dagger:
    preset: maze_clone
    env_name: MultiGrid-GoalLastVariableBlocksAdversarialEnv-v0
    batch_size: 4096
    num_envs: 64
    num_steps: 256
    num_mini_batch: 8
    carry_episodes: false
    recall_coef: 0
    weight_decay: 0
    winding_share: 0
    lr: 5e-3
    log_plr_buffer_stats: false
    test_interval: 5
