"""Choosing levels from feedback, for any trainer: the buffer, the rules, ranges and wrappers."""
