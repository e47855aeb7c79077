"""Any Gymnasium environment as a domain: a level is a reset seed, and any named parameters."""
