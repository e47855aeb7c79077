"""Sokoban, written with `register_game`."""
