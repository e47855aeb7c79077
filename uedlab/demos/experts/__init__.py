"""Whoever demonstrates: a trained network, a script or a person."""
