# The key maze has no privileged help.
student:
  recurrent_hidden_size: 96
  weight_decay: 0
  value_loss_coef: 8
  familiarity_coef: 0.5
  bootstrap_timelimits: false
  entropy_coef: 0.01
  num_env_steps: 45e6
  num_steps: 64
  num_mini_batch: 8

  log_interval: 20
  log_plr_buffer_stats: true
  screenshot_interval: 500
  screenshot_batch_size: 16
  checkpoint_interval: 500
  test_num_episodes: 16
  test_num_processes: 16

episodic:
  num_envs: 128
  num_steps: 256
  num_mini_batch: 16

levels:
  env_name: KeyMaze-13-v0

methods:
  online_accel:
    preset: key_fast
    online_child_prob: 0.4
  dr: {}
  online_accel, online_plr:
    level_replay_strategy: episode_length
    level_replay_seed_buffer_size: 2000
    level_replay_prob: 0.5
    level_replay_temperature: 1
    staleness_coef: 0.1
  online_accel, learnability, accel, parallel_accel:
    key_edits: toggle
    num_edits: 4
    piece_move_prob: 0.25
    reorient_children: true
  # MaxMC ranks unsolvable levels last, so it needs no solver.
  plr, robust_plr, accel:
    level_replay_strategy: maxmc
    level_replay_seed_buffer_size: 4000
    level_replay_redraw: true
    level_replay_temperature: 1
  robust_plr, accel:
    level_replay_prob: 0.8
  accel:
    level_editor_prob: 0.5
  sfl:
    sfl_num_candidates: 4000
    sfl_num_steps: 1000
    sfl_num_episodes: 5
    sfl_keep: 400
    sfl_interval: 100
  paired, flexible_paired, minimax:
    adv_entropy_coef: 0.005
    adv_ppo_epoch: 1
    adv_num_mini_batch: 2
