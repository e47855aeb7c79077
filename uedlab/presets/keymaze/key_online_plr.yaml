# key_fast without edits.
parts: [student, carried, online]
method: online_plr
