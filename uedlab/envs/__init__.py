"""The domain contract, the registry, vector envs, wrappers and the built-in domains."""
