"""The key-and-door maze of Mead et al. (2025)."""
