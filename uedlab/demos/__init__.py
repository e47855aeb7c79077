"""Demonstrations: collecting, storing and replaying them, and learning from them."""
