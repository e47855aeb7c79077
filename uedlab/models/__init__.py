"""Recurrent cores, heads and distributions. Nothing here knows any one domain."""
