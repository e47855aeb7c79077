# The recommended student, with a replayed or a fresh level for each episode.
parts: [student, carried, levels]
method: online_plr
