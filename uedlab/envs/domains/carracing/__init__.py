"""Driving from pixels on closed tracks, with Gymnasium's car and physics."""
