"""JAX functions of one episode behind the domain contract. Only `settings` imports no JAX."""
