"""Atari games from `ale-py`, with the usual preprocessing."""
