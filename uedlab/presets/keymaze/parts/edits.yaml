# The edits of every method that makes children.
key_edits: toggle
num_edits: 4
piece_move_prob: 0.25
reorient_children: true
