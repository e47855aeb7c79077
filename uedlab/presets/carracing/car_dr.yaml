# car_best's student and budget, on random tracks from the same generator.
preset: car_fast
num_env_steps: 1.5e6
