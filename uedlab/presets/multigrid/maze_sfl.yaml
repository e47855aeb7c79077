# The recommended student under SFL, with searches sized for a CPU.
parts: [student, carried, levels]
method: sfl
sfl_num_candidates: 10000
sfl_num_steps: 500
sfl_num_episodes: 2
sfl_ties: lowest_return
sfl_keep: 400
