"""Stages named in one YAML file, run in turn."""
