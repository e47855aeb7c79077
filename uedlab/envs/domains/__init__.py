"""The built-in domains. Each registers as a plugin would, and no core file imports one."""
