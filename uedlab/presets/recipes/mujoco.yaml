# Physics costs most of the time, so each step is learned from several times by a deeper student.
slow:
  recurrent_agent: false
  network_depth: 3
  network_width: 96
  lr: 1.5e-3
  weight_decay: 0.02
  gamma: 0.995
  entropy_coef: 0
  value_loss_coef: 0.5
  clip_value_loss: false
  num_env_steps: 4e6
  log_interval: 5

episodic:
  num_envs: 16
  num_steps: 1000
  num_mini_batch: 16

levels:
  env_name: MuJoCo-Hopper-v5

methods:
  dr: {}
