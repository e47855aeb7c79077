"""Many runs from one file: grids, run names, and local processes or a Ray cluster."""
