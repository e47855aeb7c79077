"""Settings: their sections, flags and files, and the one order in which they override."""
