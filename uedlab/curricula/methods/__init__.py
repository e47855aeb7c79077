"""One file per method. `curricula/registry.py` lists them."""
