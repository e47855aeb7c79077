"""The run folder: settings, logs, checkpoints, and loading a policy from it."""
