"""A level is values in ranges, and a seed: the piece that every adapter builds on."""
