"""Samplers pick levels; methods run cycles."""
