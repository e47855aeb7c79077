"""Choosing levels from feedback, in NumPy alone: the pool, its weights and the scores."""
