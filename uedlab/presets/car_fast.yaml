# The quickest way to a driver: plain DR, for a short run.
preset: car_dr
num_env_steps: 600e3
