"""MiniGrid environments, stock or a user's own, with layouts that can be edited."""
