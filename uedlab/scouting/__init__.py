"""The scout: a blind search of the simulator, and episodes that start from what it finds."""
