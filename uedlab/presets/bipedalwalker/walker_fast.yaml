# The quickest way to a walker: plain DR on easy terrain, on the batched physics.
parts: [student]
method: dr
env_name: BipedalWalker-Adversarial-Easy-v0
num_env_steps: 5e6
num_envs: 256
log_interval: 10
