"""The names of dcd's log columns."""

from uedlab.methods.arena import ANTAGONIST, STUDENT, TEACHER

# By role: the column of its mean return, and the prefix of its other columns.
ROLE_COLUMNS = {
    STUDENT: ("mean_agent_return", "agent"),
    ANTAGONIST: ("mean_adversary_agent_return", "adversary"),
    TEACHER: ("mean_env_return", "adversary_env"),
}
STUDENT_LOSSES = ("value_loss", "pg_loss", "dist_entropy")
TEACHER_LOSSES = ("pg_loss", "value_loss", "dist_entropy")
BUFFER_STATS = ("plr_passable_mass", "plr_max_score", "plr_weighted_num_edits")
