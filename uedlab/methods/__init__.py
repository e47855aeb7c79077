"""One file for each method, with its settings. Importing one imports neither torch nor numba."""

from uedlab.methods.registry import register_built_in_methods

# Here, so that whatever names a method finds them all, and `import uedlab` loads none.
register_built_in_methods()
