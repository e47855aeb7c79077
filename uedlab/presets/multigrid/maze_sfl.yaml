# maze_fast's student under SFL, with searches sized for a CPU.
preset: maze_fast
method: sfl
env_name: MultiGrid-GoalLastAdversarialEnv60-v0
sfl_num_candidates: 4000
sfl_num_steps: 1000
sfl_num_episodes: 5
sfl_keep: 400
