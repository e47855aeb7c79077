# arXiv 2601.14957: ACCEL with the MNA score.
preset: mg_mna_plr
method: accel
level_editor_prob: 1
maze_edits: mixed
num_edits: 20
