"""Rollouts, value targets and the learners."""
