"""One file for each method, with its settings. Importing one imports neither torch nor numba."""
