# The recommended key-maze student under SFL, with searches sized for a CPU.
parts: [student, carried]
method: sfl
sfl_num_candidates: 4000
sfl_num_steps: 1000
sfl_num_episodes: 5
sfl_keep: 400
