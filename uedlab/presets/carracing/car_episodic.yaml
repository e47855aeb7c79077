# car_fast with rollouts that restart and hold whole episodes, as level scores need.
preset: car_fast
carry_episodes: false
num_env_steps: 1.5e6
num_envs: 16
num_steps: 125
use_categorical_adv: true
# A positive return comes almost at once, so it would not tell levels apart.
solved_above: 600
